# Part of ../bin/git. A change to the repository's or the user's settings is written to the run's own config file
# instead. The run's environment makes git include that file in this worktree.

at=0 operands=0 mode='' scope=local skip=''
for word; do
  at=$((at + 1))
  [ "$at" -gt "$leading" ] || continue
  case $skip:$operands:$word in
    yes:*) skip='' ;;
    :2:*) ;;
    :?:-f* | :?:--file | :?:--file=* | :?:--blob*) exec git "$@" ;;
    :?:--global | :?:--system) scope=user ;;
    :?:--get* | :?:-l | :?:--list | :0:get | :0:list) mode=read ;;
    :?:--add | :?:--unset* | :?:--replace-all | :?:--re*-section | :?:-e | :?:--edit) mode=write ;;
    :0:set | :0:unset | :0:re*-section | :0:edit) mode=write ;;
    :?:-t | :?:--type | :?:--default | :?:--comment) skip=yes ;;
    :0:-*) ;;
    :1:--*) ;;
    *) operands=$((operands + 1)) ;;
  esac
done
case $mode:$operands in read:* | :0 | :1) exec git "$@" ;; esac
if [ "$scope" = user ]; then
  # A test suite may set its own HOME or global config file, and may change that one.
  [ "$HOME" = "$PI_SUBAGENT_HOME" ] && [ -z "${GIT_CONFIG_GLOBAL-}" ] || exec git "$@"
else
  is_shared "$directory" || exec git "$@"
fi

for word; do
  shift
  case $word in --local | --worktree | --global | --system) ;; *) set -- "$@" "$word" ;; esac
done
GIT_CONFIG=$PI_SUBAGENT_GIT_DIR/subagent-config exec git "$@"

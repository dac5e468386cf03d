# Part of ../bin/git. Initialising the worktree again would rewrite the user's configuration, and may set core.bare.

at=0 target=. skip=''
for word; do
  at=$((at + 1))
  [ "$at" -gt "$leading" ] || continue
  case $skip:$word in
    yes:*) skip='' ;;
    :-b | :--initial-branch | :--template | :--separate-git-dir | :--object-format | :--ref-format) skip=yes ;;
    :-*) ;;
    *) target=$word ;;
  esac
done
case $target in /* | [A-Za-z]:[/\\]*) ;; *) target=$directory/$target ;; esac

if [ -n "$repository" ]; then
  ! is_shared "$directory" || refuse "init with GIT_DIR or --git-dir" "Leave that out to make a new repository."
elif [ -f "$target/.git" ] && is_shared "$target"; then
  echo "$target is a Git repository already, and stays as it is."
  exit 0
fi
exec git "$@"

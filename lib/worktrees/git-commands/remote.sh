# Part of ../bin/git. The worktree's remotes are the user's.

case $action in
  add | rename | remove | rm | set-url | set-branches)
    ! is_shared "$directory" || refuse "remote $action" "The remotes are the user's. Give a URL to git fetch instead."
    ;;
esac
exec git "$@"

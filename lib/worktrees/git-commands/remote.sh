# Part of ../bin/git. Refuses to change remotes, since the worktree shares them with the user's repository.

case $action in
  add | rename | remove | rm | set-url | set-branches)
    ! is_shared "$directory" || refuse "remote $action" "The remotes are the user's. Give a URL to git fetch instead."
    ;;
esac
exec git "$@"

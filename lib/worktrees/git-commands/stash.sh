# Part of ../bin/git. Gives the run a stash of its own.

admin=$(git -C "$directory" rev-parse --absolute-git-dir 2>/dev/null)
[ "$admin" -ef "$PI_SUBAGENT_GIT_DIR" ] || exec git "$@"
[ "$action" != branch ] || refuse "stash branch" "Use git switch -c, and then git stash pop."

# The stash is kept by a tiny repository, which borrows the worktree's HEAD, index, objects and configuration.
own=$admin/own-stash common=${admin%/worktrees/*}
top=$(git -C "$directory" rev-parse --show-toplevel) && head=$(git -C "$directory" rev-parse HEAD) || exit
branch=$(git -C "$top" symbolic-ref --quiet HEAD) || branch=refs/heads/detached
if [ ! -d "$own" ]; then
  git init --quiet --bare --template= --object-format="$(git -C "$top" rev-parse --show-object-format)" "$own" || exit
  git config --file "$own/config" include.path "$common/config"
  git config --file "$own/config" lfs.storage "$common/lfs"
  for link in "$admin"/*; do [ ! -L "$link" ] || ln -s "$link" "$own/"; done
  ln -s "$common/info" "$own/info"
fi
export GIT_DIR="$own" GIT_WORK_TREE="$top" GIT_INDEX_FILE="$admin/index" GIT_OBJECT_DIRECTORY="$common/objects"
git -c core.hooksPath=/dev/null symbolic-ref HEAD "$branch" && git -c core.hooksPath=/dev/null update-ref HEAD "$head" || exit
exec git -c core.bare=false "$@"

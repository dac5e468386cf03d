# Part of ../bin/git. The run's history starts with a commit of the user's uncommitted files, if they had any.

if [ -n "${PI_SUBAGENT_SNAPSHOT-}" ] && is_shared "$directory"; then
  holders=$(git -C "$directory" for-each-ref --contains "$PI_SUBAGENT_SNAPSHOT" refs/heads refs/tags)
  if [ -n "$holders" ] || git -C "$directory" merge-base --is-ancestor "$PI_SUBAGENT_SNAPSHOT" HEAD; then
    refuse push "It would publish the user's uncommitted files. Your work is saved to a branch that they can push."
  fi
fi
exec git "$@"

import { listRoles, rolesText } from "../../../config/roles/list.ts";
import type { Shell } from "../shell.ts";

export async function roles(shell: Shell, flags: { json?: boolean; approve?: boolean }): Promise<void> {
  const { agentDir } = (await shell.manager()).installation;
  const { cwd, trusted } = await shell.parent(flags.approve);
  const listed = listRoles({ agentDir, cwd, trusted });
  await shell.print(listed, () => rolesText(listed), flags);
}

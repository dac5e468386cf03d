/** Nobody watches a run's commands, so an editor, a pager or a prompt for credentials would wait for ever. */
export function withoutPrompts(env: NodeJS.ProcessEnv): NodeJS.ProcessEnv {
  return {
    ...env,
    // These three are overridden only if they are set, since a project's tests may rely on their being absent.
    ...(env.EDITOR && { EDITOR: "true" }),
    ...(env.VISUAL && { VISUAL: "true" }),
    ...(env.PAGER && { PAGER: "cat" }),
    GIT_EDITOR: "true",
    GIT_SEQUENCE_EDITOR: "true",
    GIT_PAGER: "cat",
    GIT_TERMINAL_PROMPT: "0",
    // An empty value also turns off core.askPass and SSH_ASKPASS.
    GIT_ASKPASS: "",
    SSH_ASKPASS_REQUIRE: "never",
    GCM_INTERACTIVE: "never",
  };
}

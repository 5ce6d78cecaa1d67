// Calls the views. An error's `status` is HTTP's, and undefined if `space ui` itself gave no answer.

export const token = {
  get: () => sessionStorage.getItem("token") ?? "",
  set: (text) => sessionStorage.setItem("token", text),
};

export async function ask(view, request = {}, signal = undefined) {
  const body = JSON.stringify({ ...request, token: token.get() });
  const response = await fetch(`api/${view}`, { method: "POST", body, signal });
  const reply = await response.json();
  if (!response.ok) throw Object.assign(new Error(reply.error), { status: response.status });
  return reply;
}

// Requests to the server. The token travels in a header only.

const TOKEN_KEY = "footfall-token";

export const UNREACHABLE = "unreachable";

export const hasToken = () => TOKEN_KEY in sessionStorage;
export const storeToken = (token) => sessionStorage.setItem(TOKEN_KEY, token);

// Rejects with the server's `code` and `message`, or with the code UNREACHABLE.
export async function fetchJson(url, signal) {
  let response, body;
  try {
    response = await fetch(url, { headers: buildHeaders(), signal });
    body = await response.json();
  } catch {
    // Also a proxy's error page, which is not JSON.
  }
  if (body !== undefined && response.ok) return body;
  throw Object.assign(
    new Error(),
    { code: UNREACHABLE, message: "The server is not answering." },
    body?.error?.code && body.error,
  );
}

function buildHeaders() {
  if (!hasToken()) return {};
  const utf8 = new TextEncoder().encode(sessionStorage.getItem(TOKEN_KEY));
  return { Authorization: `Bearer ${String.fromCharCode(...utf8)}` };
}

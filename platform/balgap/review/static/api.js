// Requests to the server, and the state that its responses keep up to date.

/** `state` has the questions and the progress, and `task` the classes and the seed images. */
export const store = Object.assign(new EventTarget(), { state: null, task: null });

const errorBanner = document.getElementById("error");
const CONNECTION_ERROR = "The server does not respond. Start `balgap review` again, and open the address that it prints.";
let changeCount = 0;
let isChangePending = false;

/** Show `message` above the page, or hide the banner if it is empty. */
export function showError(message) {
  errorBanner.textContent = message;
  errorBanner.hidden = !message;
}

/** Return the JSON response. Throws an error whose message is for the user. */
export async function sendRequest(method, path, body) {
  const options = { method, headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(`api/${path}`, options).catch(() => null);
  if (!response || response.status === 403) throw new Error(CONNECTION_ERROR);
  if (errorBanner.textContent.endsWith(CONNECTION_ERROR)) showError("");
  if (response.ok) return response.json();
  const { detail } = await response.json().catch(() => ({}));
  throw new Error(typeof detail === "string" ? detail : `The request failed with status ${response.status}.`);
}

/** Fetch `store[name]`, unless a change that is saved meanwhile makes the response stale. */
export async function refreshStore(name) {
  const initialChangeCount = changeCount;
  const value = await sendRequest("GET", name);
  if (changeCount === initialChangeCount && !isChangePending) updateStore(name, value);
}

/**
 * Send a change, store the response as `store[name]`, and return whether the change was saved.
 * The page advances only once the change is on disk, and ignores other changes until then.
 */
export async function saveChange(name, method, path, body) {
  if (isChangePending) return false;
  isChangePending = true;
  try {
    const value = await sendRequest(method, path, body);
    showError("");
    updateStore(name, value);
    return true;
  } catch (error) {
    showError(`Not saved. ${error.message}`);
    return false;
  } finally {
    changeCount += 1;
    isChangePending = false;
  }
}

/** Return the URL of an image of `role`, or of its xyxy `region`. */
export function getImageUrl(role, index, maxSize, region) {
  const parameters = [["max_size", maxSize], ...(region ?? []).map((value) => ["region", value])];
  return `api/${role}/${index}/image?${new URLSearchParams(parameters)}`;
}

function updateStore(name, value) {
  if (JSON.stringify(value) === JSON.stringify(store[name])) return;
  store[name] = value;
  store.dispatchEvent(new Event(name));
}

// Calls to the process that serves the page.

class Unauthorized extends Error {}

// api gets a path, or posts a body to it. signal, if given, ends the wait.
async function api(path, body, signal) {
  const token = (sessionStorage.weirToken ?? "").replace(/[^!-~]/g, "");
  const response = await fetch("api/" + path, {
    method: body ? "POST" : "GET", body: body && JSON.stringify(body), headers: {Authorization: "Bearer " + token}, signal,
  });
  if (response.status === 401) throw new Unauthorized("The token is wrong.");
  if (!response.ok) throw new Error(sentence((await response.text()).trim()));
  return response.json();
}

// read is api for a call that changes nothing, and so may be given up.
async function read(path, body) {
  try {
    return await api(path, body, AbortSignal.timeout(60_000));
  } catch (error) {
    const isUnanswered = error instanceof DOMException || error instanceof TypeError;
    throw isUnanswered ? new Error("There was no answer. Try again.") : error;
  }
}

let dialogReadings = 0;

// readForDialog is readOrToast for what a dialog is to show. It returns nothing if the user has asked for another dialog
// meanwhile, since a late answer would change what is about to be agreed to.
async function readForDialog(path, body) {
  const reading = ++dialogReadings;
  const result = await readOrToast(path, body);
  return reading === dialogReadings && !isDialogOpen() ? result : undefined;
}

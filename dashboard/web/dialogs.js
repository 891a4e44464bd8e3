// Questions, long texts, and the toast that says how an action has gone.

// lastAnswers has the promise of each dialog's latest answer.
const lastAnswers = new Map();

// answer shows a dialog, and reports whether it was closed by a button that has a value.
async function answer(dialog) {
  // The close event comes some time after the closing. If the last one is still on its way, it would cancel this question.
  if (!dialog.open) await lastAnswers.get(dialog);
  dialog.returnValue = "";
  dialog.showModal();
  lastAnswers.set(dialog, new Promise(resolve => dialog.onclose = () => resolve(dialog.returnValue !== "")));
  return lastAnswers.get(dialog);
}

function ask(question, consequence, verb) {
  say("question", question);
  say("consequence", consequence);
  say("yes", verb);
  return answer(byId("confirm"));
}

function showInFull(title, text) {
  say("full-title", title);
  say("full-text", text);
  byId("full").showModal();
}

let toastTimer, isResultShown = false, actionsUnderWay = 0;

// toast shows a text for some seconds, or with 0 until the next one.
function toast(text, seconds = 6) {
  say("toast", text);
  isResultShown = seconds > 0;
  clearTimeout(toastTimer);
  if (seconds) toastTimer = setTimeout(() => say("toast", ""), seconds * 1000);
}

// act says what is under way, and then what work returns or throws. An empty result leaves another action's toast in view.
async function act(doing, work, seconds) {
  toast(doing, 0);
  actionsUnderWay++;
  try {
    const result = await work();
    if (result || !isResultShown && actionsUnderWay === 1) toast(result, seconds);
  } catch (error) {
    toast(error.message, 20);
  }
  actionsUnderWay--;
}

// showProgress passes on what the server says of a long reading, while the user waits for one.
function showProgress(progress) {
  if (progress && actionsUnderWay) toast(sentence(progress) + "…", 0);
}

// readOrToast returns the result of read, or shows why there is none.
async function readOrToast(path, body) {
  let result;
  await act("Reading…", async () => {
    result = await read(path, body);
    return "";
  });
  return result;
}

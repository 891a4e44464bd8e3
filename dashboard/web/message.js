// A message's headers and body, as the dialogs of a dead letter and of a waiting key show them.

// headerTerms lists every header and property. weir has spelled their values, the empty ones too.
const headerTerms = message => terms([...message.properties ?? [], ...message.headers ?? []].map(field => [field.name, field.shown]));

function bodyText(content) {
  if (content.body == null && content.body_base64) return "base64:" + content.body_base64;
  return content.body || "(none)";
}

// bodyView returns the elements of a body. If that is cut, they begin by saying so, and name the command that prints all of it.
function bodyView(content, cut, command) {
  const body = element("pre", "", bodyText(content));
  body.tabIndex = 0;
  if (!cut) return [body];
  const notice = `Only the first ${whole.format(cut.shown)} of its ${whole.format(cut.whole)} bytes are shown. ${command} --json prints them all.`;
  return [element("p", "notice warn", notice), body];
}

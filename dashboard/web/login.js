// The token. It comes from the link or from a form, and lasts as long as the tab.

function takeTokenFromLink() {
  const token = new URLSearchParams(location.search).get("token");
  if (!token) return;
  sessionStorage.weirToken = token;
  history.replaceState(null, "", location.pathname);
}

function showLogin(why) {
  document.title = "weir";
  say("refusal", why);
  showStaleness("");
  document.querySelector("main").hidden = byId("pause").hidden = byId("resume").hidden = true;
  byId("login").hidden = false;
  byId("token").focus();
}

// The page starts anew, so that it keeps nothing that another token has shown.
byId("login").onsubmit = event => {
  event.preventDefault();
  sessionStorage.weirToken = byId("token").value;
  location.reload();
};

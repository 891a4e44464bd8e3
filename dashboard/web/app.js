
// The verdict, the tables, and the loop that keeps them fresh.

const tones = {
  healthy: "good", "falling behind": "warn", degraded: "warn", throttled: "warn", paused: "warn", unknown: "warn", stuck: "bad", outage: "bad", "no members": "bad",
  working: "good", drained: "warn", suspect: "warn", failing: "bad", ghost: "bad", "rolled-back": "bad",
};
let latest = null;

function showVerdict(s) {
  document.title = visible(`${sentence(s.verdict)} · ${s.group} · weir`);
  say("group", s.group);
  say("where", `${s.topics.map(t => t.topic).join(", ")} on ${s.broker}`);
  $("verdict").className = "card wide " + tones[s.verdict];
  say("word", sentence(s.verdict));
  say("summary", sentence(s.summary));
  say("advice", s.findings[0]?.advice ?? "");
  const also = [...s.findings.slice(1).map(f => sentence(f.text)), ...s.unknown.map(what => "Cannot read " + what)];
  $("also").replaceChildren(...also.map(text => el("li", "", text)));
  say("pause", isPaused(s) ? "Resume" : "Pause");
  $("pause").className = isPaused(s) ? "primary" : "";
  $("pause").hidden = false;

  const known = (n, show) => n == null ? "unknown" : show(n), rate = n => figure(n) + "/s";
  $("tiles").replaceChildren(...[
    ["Backlog", (s.partial ? "≥ " : "") + figure(s.lag)], ["Arriving", known(s.arrivals_per_second, rate)], ["Finishing", known(s.completions_per_second, rate)],
    ["Time to drain", s.partial || s.parked.waiting_keys > 0 || s.stuck.length > 0 ? "unknown" : s.seconds_to_drain == null ? "never" : span(s.seconds_to_drain)], ["Dead letters", known(s.dead_letters, figure)], ["Members", figure(s.members.length)],
  ].map(([name, value]) => el("div", "", el("dt", "", name), el("dd", "", value))));
}

const isPaused = s => s.members.some(m => m.status === "paused" || m.status === "drained");

function showTables(s) {
  const refresh = (id, spec) => inUse(id) || table(id, spec);
  const place = m => (s.topics.length > 1 || s.topics[0]?.topic !== m.topic ? (m.message_topic ?? m.topic) + " " : "") + m.partition;
  refresh("stuck", {
    rows: s.stuck, empty: "No message is stuck.",
    columns: [
      ["Key", "key", m => m.key || "no key"], ["State", "", m => el("span", "pill bad", m.state)], ["Partition", "number named", place],
      ["For", "number named", m => span(m.seconds)], ["Attempt", "number named", m => m.attempt], ["Behind it", "number named", m => whole.format(m.behind)],
      ["Error", "grow code", m => m.error], ["", "action", m => button("Skip", `Skip ${m.key} (${m.serial})`, () => skip(m))],
    ],
  });
  const own = show => m => m.heartbeat_seconds == null ? "–" : show(m);
  refresh("members", {
    rows: s.members, empty: "No member is running.",
    columns: [
      ["Member", "key grow", m => m.id], ["Status", "", m => el("span", "pill " + (m.status !== "unknown" && tones[m.status] || "plain"), m.status)], ["Role", "named", m => m.role],
      ["Weight", "number named", own(m => m.weight)], ["Claims", "number named", m => m.claims], ["Load", "number named", own(m => Math.round(100 * m.load) + "%")],
      ["Rate", "number named", own(m => figure(m.completions_per_second) + "/s")], ["Heartbeat", "number named", own(m => m.heartbeat_seconds.toFixed(1) + " s ago")],
    ],
  });
  refresh("hot", {
    rows: s.hot_keys, empty: "No key has messages waiting.",
    columns: [["Key", "key grow", h => h.key], ["Partition", "number named", place], ["Waiting", "number named", h => whole.format(h.waiting)]],
  });
}

async function skip(m) {
  const which = m.key ? `with the key ${m.key}` : m.offset >= 0 ? `at offset ${m.offset} of ${m.message_topic ?? m.topic}` : "with no key";
  const others = m.unordered ? "No other message waits for it." : "Any messages that wait for it then go on.";
  if (!await ask(`Skip the stuck message ${which}?`, "It becomes a dead letter, which you can replay later. " + others, "Skip")) return;
  await act("Skipping…", async () => {
    await api("skip", {member: m.member, serial: m.serial});
    searchLetters();
    return "Skipped.";
  });
}

$("pause").onclick = async () => {
  const verb = isPaused(latest) ? "resume" : "pause";
  if (verb === "pause" && !await ask(`Pause ${latest.group}?`, "Running handlers finish, and no others start until the group is resumed. A member that restarts stays paused.", "Pause")) return;
  act("Sending…", async () => { await api(verb, {}); return `The members are told to ${verb}.`; });
};

let pollTimer;

async function poll() {
  let trouble;
  try {
    const update = await api("status?since=" + (frames.at(-1)?.at ?? 0));
    $("login").hidden = true;
    trouble = update.error && sentence(update.error);
    if (update.progress && $("toast").textContent) toast(sentence(update.progress) + "…", 0);
    if (update.status) {
      const first = !latest;
      latest = update.status;
      document.querySelector("main").hidden = false;
      showVerdict(latest);
      showTables(latest);
      addFrames(update.frames.filter(f => f.at > (frames.at(-1)?.at ?? 0)), latest.partitions);
      if (first) searchLetters();
      followKeys(latest);
    }
  } catch (error) {
    if (error instanceof Unauthorized) return showLogin(sessionStorage.weirToken ? error.message : "");
    trouble = "weir does not answer. Check that the process that serves this page is running; the page keeps trying.";
  }
  if (trouble && latest) showStale();
  showTrouble(trouble && trouble + (latest ? ` (as of ${clock(latest.at)})` : ""));
  clearTimeout(pollTimer);
  pollTimer = setTimeout(poll, 1000);
}

// A verdict that can no longer be checked must not stay on the page as if it held.
function showStale() {
  document.title = visible(`Unknown · ${latest.group} · weir`);
  $("verdict").className = "card wide " + tones.unknown;
  say("word", "Unknown");
  say("summary", `At ${clock(latest.at)} the verdict was: ${latest.verdict}.`);
  say("advice", "");
}

function showTrouble(text) {
  say("trouble", text || "");
  $("trouble").hidden = !text;
  document.querySelector("main").classList.toggle("stale", Boolean(text));
}

function showLogin(why) {
  showTrouble(why);
  document.querySelector("main").hidden = $("pause").hidden = true;
  $("login").hidden = false;
  $("token").focus();
}

$("login").onsubmit = event => {
  event.preventDefault();
  sessionStorage.weirToken = $("token").value;
  $("token").value = "";
  poll();
};

const darkSystem = matchMedia("(prefers-color-scheme: dark)");
const redraw = () => plots.length && resetCharts();

$("theme").onclick = () => {
  const dark = (localStorage.weirTheme ?? (darkSystem.matches ? "dark" : "light")) === "dark";
  document.documentElement.dataset.theme = localStorage.weirTheme = dark ? "light" : "dark";
  redraw();
};
if (localStorage.weirTheme) document.documentElement.dataset.theme = localStorage.weirTheme;
darkSystem.onchange = window.onresize = redraw;

// The token leaves the address bar, and lasts as long as the tab.
const linked = new URLSearchParams(location.search).get("token");
if (linked) {
  sessionStorage.weirToken = linked;
  history.replaceState(null, "", location.pathname);
}
poll();

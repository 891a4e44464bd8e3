// The loop that keeps the page fresh, and that notices when it is not.

const pollInterval = 1000, pollPatience = 6000, ageInterval = 500;

// latest is the last update that has come, and askedAt when it was asked for, by this browser's clock.
let latest = null, askedAt = 0;
let hasPollFailed = false;

async function poll() {
  const began = Date.now();
  try {
    latest = await api("status?since=" + lastFrameAt(), undefined, AbortSignal.timeout(pollPatience));
    askedAt = began;
    hasPollFailed = false;
  } catch (error) {
    if (error instanceof Unauthorized) {
      clearInterval(ageTimer);
      return showLogin(sessionStorage.weirToken ? error.message : "");
    }
    hasPollFailed = true;
  }
  setTimeout(poll, pollInterval);
  if (!hasPollFailed) showUpdate(latest);
  showState();
}

function showUpdate(update) {
  say("group", update.group);
  document.body.classList.toggle("read-only", update.read_only);
  showProgress(update.progress);
  const {status} = update;
  document.querySelector("main").classList.toggle("blank", !status);
  if (!status) return;
  addFrames(update.frames, update.stale_after_seconds * 1000);
  if (status.partitions.length) partitions = status.partitions;
  showFigures(status);
  showEvents(update.events);
  showMembers(update);
  showVersions(status);
  showStuck(update);
  showLongJobs(status);
  showHotKeys(status);
  if (update.read_only || isStale()) return;
  showControls(update);
  followKeys(status);
  followLetters(status);
}

const dataAge = () => latest.age_seconds + (Date.now() - askedAt) / 1000;
const isStale = () => hasPollFailed || !latest.status || latest.error !== "" || dataAge() > latest.stale_after_seconds;

// showState shows the verdict or its lack. It also runs on a timer, since a request that hangs brings no news.
function showState() {
  if (!latest && !hasPollFailed) return;
  document.querySelector("main").hidden = false;
  const isServerSilent = hasPollFailed || Date.now() - askedAt > pollPatience;
  if (isStale()) showUnknown(latest, latest && dataAge(), isServerSilent);
  else showVerdict(latest.status);
  if (!latest?.status) return;
  const present = new Date(latest.status.at).getTime() + dataAge() * 1000;
  advanceCharts(isStale() || present - lastFrameAt() > latest.stale_after_seconds * 1000 ? present : null);
}

takeTokenFromLink();
const ageTimer = setInterval(() => latest && isStale() && showState(), ageInterval);
poll();

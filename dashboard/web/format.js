// Numbers, times and sentences as the page writes them.

const whole = new Intl.NumberFormat("en");
const compact = new Intl.NumberFormat("en", {notation: "compact", maximumFractionDigits: 1});
const figure = number => number >= 1e6 ? compact.format(number) : whole.format(number >= 10 ? Math.round(number) : Math.round(number * 10) / 10);
const count = (number, noun) => `${whole.format(number)} ${noun}${number === 1 ? "" : "s"}`;
const perSecond = rate => figure(rate) + "/s";
const clock = time => new Date(time).toLocaleTimeString("en-GB");
const dateAndClock = time => new Date(time).toLocaleString("en-GB");
const sentence = text => text.charAt(0).toUpperCase() + text.slice(1);

function span(seconds) {
  if (seconds < 120) return Math.round(seconds) + " s";
  if (seconds < 7200) return Math.floor(seconds / 60) + " min";
  return seconds < 172800 ? Math.floor(seconds / 3600) + " h" : figure(seconds / 86400) + " days";
}

// moment writes a time, with its date unless that is today. Go's zero time is no time.
function moment(time) {
  if (time.startsWith("0001")) return "";
  const at = new Date(time);
  return at.toDateString() === new Date().toDateString() ? clock(at) : at.toLocaleString("en-GB", {dateStyle: "medium", timeStyle: "short"});
}

// tones has the colour of each verdict, and of each status of a member.
const tones = {
  healthy: "good", "falling behind": "warn", degraded: "warn", throttled: "warn", paused: "warn", unknown: "warn",
  stuck: "bad", outage: "bad", "no members": "bad",
  working: "good", drained: "warn", suspect: "warn", failing: "bad", ghost: "bad", "rolled-back": "bad", dead: "bad",
};

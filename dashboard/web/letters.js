// The list of dead letters. On most brokers a reading takes the letters for a moment,
// so the list is read again only when their number changes, and a long one only when asked.

const maxFollowedLetters = 1000, followLettersEvery = 4000, retryLettersEvery = 15_000;

let letterSearches = 0, lettersReadAt = 0;
let letterCursors = []; // of the pages after the first, up to the one that is shown
let letterListing = null; // null while the filter or the page has no result

// These are the group's number of dead letters by the verdict: the latest, and that at the last reading.
let lettersCounted, lettersCountedAtRead;

function turnLetterPage(cursors) {
  letterCursors = cursors;
  letterListing = null;
  byId("replay-all").disabled = true;
  say("found", "Reading…");
  readLetters();
}

async function readLetters() {
  const search = ++letterSearches, counted = lettersCounted;
  lettersReadAt = Infinity;
  const result = await read("letters", {...letterFilter, after: letterCursors.at(-1)}).catch(error => error);
  if (search !== letterSearches) return;
  lettersReadAt = Date.now();
  if (result instanceof Error) return showLettersError(result);
  if (!result.letters.length && letterCursors.length) return turnLetterPage(letterCursors.slice(0, -1));
  lettersCountedAtRead = counted;
  letterListing = result;
  showLetters(result);
  checkReplay();
}

// followLetters keeps the list from contradicting the verdict's count. It reads the list again, or says that it is old.
function followLetters(status) {
  lettersCounted = status.dead_letters;
  if (lettersReadAt === 0) return turnLetterPage([]);
  const hasFailed = letterListing === null && Date.now() - lettersReadAt >= retryLettersEvery;
  if (hasFailed) return readLetters();
  const isCheap = lettersCounted <= maxFollowedLetters || letterListing?.total === 0;
  const hasChanged = letterListing !== null && lettersCounted !== null && lettersCounted !== lettersCountedAtRead;
  if (hasChanged && isCheap && Date.now() - lettersReadAt >= followLettersEvery && !inUse("letters")) readLetters();
  showLettersNote(hasChanged);
}

function showLettersNote(hasChanged) {
  const isEmpty = letterListing?.count === 0;
  if (isEmpty) say("letters-empty", whyNoLetters(hasChanged));
  byId("letters-empty").hidden = !isEmpty;
  const again = button("Read it again", "Read the dead letters again", readLetters, "link");
  fill("letters-changed", hasChanged ? [`The group now has ${count(lettersCounted, "dead letter")}, and this list is older. `, again] : []);
}

function whyNoLetters(hasChanged) {
  if (Object.keys(letterFilter).length) return "No dead letter matches.";
  if (hasChanged) return "";
  if (letterListing.missing?.length) return `There are no dead letters: their destination, ${letterListing.missing.join(", ")}, does not exist yet.`;
  if (!lettersCounted) return "There are no dead letters.";
  return `The broker counts ${count(lettersCounted, "dead letter")}, and none of this group's was read. They may be another group's, or in the hands of another reader.`;
}

function showLettersError(error) {
  letterListing = null;
  byId("replay-all").disabled = true;
  say("found", `The dead letters cannot be listed: ${error.message}`);
  for (const id of ["kinds", "versions", "letters", "pages"]) byId(id).replaceChildren();
}

function showLetters(listing) {
  const reach = listing.complete ? "" : ` in the first ${whole.format(listing.read)} of ${whole.format(listing.total)} (weir dlq list --all reads the rest)`;
  const repeats = listing.repeats ? `, and ${count(listing.repeats, "repeat")} of those` : "";
  say("found", `${whole.format(listing.count)} found${reach}${repeats}, as of ${clock(Date.now())}`);
  say("replay-all", listing.count > 1 && listing.complete ? `Replay ${whole.format(listing.count)}` : "Replay");
  byId("replay-all").disabled = listing.count === 0 || !isFilterAsTyped();
  showLettersNote(false);
  showLetterGroups(listing);
  table("letters", {
    caption: "The latest first", rows: listing.letters, showAll: true,
    columns: [
      ["Key", "key", letter => keyCell(letter.key)],
      ["Reason", "", letter => element("span", "", pill(letter.reason, "plain"), ...letter.replays ? [" ", pill("failed again", "bad")] : [])],
      ["Error", "grow code", letter => errorCell(letter.error, letter.error_line)],
      ["Attempts", "number named", letter => letter.attempts],
      ["Failed", "named", letter => moment(letter.failed_at)],
      ["", "action", letter => button("Open", `Open dead letter ${letter.id}`, () => openLetter(letter.id))],
    ],
  });
  showLetterPages(listing);
}

// showLetterGroups counts the letters by error and by version, and lets the user narrow the list to one.
function showLetterGroups(listing) {
  const only = group => button("Only", `Only ${group.reason}: ${group.error}`, () => narrowLetters({reason: group.reason, pattern: group.error}));
  table("kinds", {
    caption: "By error", rows: listing.errors,
    columns: [
      ["Count", "number named", group => whole.format(group.count)],
      ["Reason", "", group => pill(group.reason, "plain")],
      ["Error", "grow code", group => errorCell(group.error)],
      ["Last", "named", group => moment(group.last)],
      ["", "action", group => letterFilter.pattern ? "" : only(group)],
    ],
  });
  const chip = ({version, count: letters}) => {
    const name = version || "(none)";
    return button(`${name}: ${whole.format(letters)}`, `Only version ${name}`, () => narrowLetters({version: name}), "chip");
  };
  const hasVersions = !letterFilter.version && listing.versions.some(({version}) => version);
  replaceKeepingFocus(byId("versions"), hasVersions ? ["By version", ...listing.versions.map(chip)] : []);
}

function showLetterPages(listing) {
  const newer = button("Newer", "Newer dead letters", () => turnLetterPage(letterCursors.slice(0, -1)));
  const older = button("Older", "Older dead letters", () => letterListing && turnLetterPage([...letterCursors, listing.next]));
  newer.disabled = !letterCursors.length;
  older.disabled = !listing.next;
  replaceKeepingFocus(byId("pages"), newer.disabled && older.disabled ? [] : [newer, `Page ${letterCursors.length + 1}`, older]);
}

// The review page. The server sends a whole view after each answer, and this draws it.
// Users' text goes into the page through textContent alone, so it stays text.

const FILMSTRIP_FRAMES = 48;
const ZOOM_SECONDS = [3600, 600, 120, 30, 5];
const RESERVED_KEYS = ["s", "u"];
const SECOND_DIGIT_MS = 500;

const $ = (id) => document.getElementById(id);
let timelines = [];
let view = null; // the open timeline, as the server last sent it
let current = 0; // the index of the sample that is shown
let isBusy = false;
let typed = "";
let typingTimer = null;
let largeTimer = null;

function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function clock(seconds) {
  const tenths = Math.round(seconds * 10);
  const minutes = Math.floor(tenths / 600);
  const rest = ((tenths % 600) / 10).toFixed(1).padStart(4, "0");
  if (minutes < 60) return `${minutes}:${rest}`;
  return `${Math.floor(minutes / 60)}:${String(minutes % 60).padStart(2, "0")}:${rest}`;
}

// The date and time as the files give them, whatever the browser's time zone is.
function timeOfDay(seconds) {
  if (!view.began) return "";
  const time = new Date(Date.parse(`${view.began.slice(0, 19)}Z`) + 1000 * seconds).toISOString();
  return ` (${time.slice(0, 19).replace("T", " ").replace("1900-01-01 ", "")})`;
}

const timelinePath = () => `timelines/${$("timelines").value}`;
const pictureOf = (index, size) => `${timelinePath()}/${size}/${view.frames[index]}.jpg`;
const start = () => view.segments[0].start;
const end = () => view.segments.at(-1).end;
const percent = (time) => `${(100 * (time - start())) / (end() - start())}%`;
const sampleAt = (time) => Math.max(0, view.times.findLastIndex((each) => each <= time + 1e-6));
const segmentAt = (time) => view.segments.findLast((each) => each.start <= time + 1e-3) ?? view.segments[0];
const isHidden = (segment) => segment.reason !== null && segment.reason !== "unsettled";
const colourOf = (value) => new Map(view.colours).get(value) ?? "";
const doneAt = (index) => view.done.find((each) => each.frame === view.frames[index]);

function complain(message) {
  $("problem").textContent = message;
  $("problem").hidden = !message;
}

async function ask(path, posted) {
  const options = posted && { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(posted) };
  try {
    const response = await fetch(path, options);
    const reply = await response.json();
    complain(response.ok ? "" : reply.error);
    return response.ok ? reply : null;
  } catch {
    complain("The server didn't answer. Run `s3t review` again, and open the address that it prints.");
    return null;
  }
}

// Drawing

function painted(node, segment) {
  if (isHidden(segment)) node.classList.add("unknown");
  else node.style.background = colourOf(segment.guess);
  return node;
}

function labelOf(segment) {
  if (isHidden(segment)) return `unknown (${segment.reason})`;
  return view.settled ? segment.guess : `${segment.guess}?`;
}

function keyOf(value) {
  if (view.choices.every((each) => /^\d+$/.test(each))) return value;
  const initials = view.choices.map((each) => each[0].toLowerCase());
  const areUsable = new Set(initials).size === initials.length && initials.every((each) => /[a-z]/.test(each) && !RESERVED_KEYS.includes(each));
  return areUsable ? value[0].toLowerCase() : String(view.choices.indexOf(value) + 1);
}

function drawTimelines() {
  timelines.forEach((each, index) => {
    $("timelines").options[index].textContent = `${each.video}: ${each.state} (${each.settled ? "settled" : "not settled"})`;
  });
}

function drawView() {
  timelines[$("timelines").selectedIndex].settled = view.settled;
  drawTimelines();
  $("question").textContent = view.question;
  $("sentence").textContent = view.sentence;
  const answers = `${view.answers} ${view.answers === 1 ? "answer" : "answers"}${view.carried_answers ? ` here and ${view.carried_answers} from this camera's other videos` : ""}`;
  $("status").textContent = view.settled ? `Settled, with ${answers}. Check the filmstrip for missed events.` : `This timeline has ${answers} so far.`;
  $("status").className = view.settled ? "settled" : "quiet";
  $("next").hidden = !view.settled || !nextUnsettled();
  $("undo").disabled = !view.done.length;
  $("suggested").disabled = !view.review.length;
  $("notes").replaceChildren(...view.notes.map((note) => element("p", { className: "note" }, note)));
  $("counts").parentNode.hidden = !view.values.length;
  $("counts").replaceChildren(
    ...view.values.map((each) => element("tr", {}, ...[each.value, each.visits, clock(each.seconds)].map((cell) => element("td", {}, cell)))),
  );
  drawBar();
}

function drawBar() {
  const segments = view.segments.map((segment) => {
    const node = element("a", { className: segment.reason === "unsettled" ? "guess" : "" }, element("span", {}, isHidden(segment) ? "?" : labelOf(segment)));
    node.style.left = percent(segment.start);
    node.style.width = percent(start() + segment.end - segment.start);
    return painted(node, segment);
  });
  $("bar").replaceChildren(...segments);
  const inSpan = view.done.filter((each) => view.frames.includes(each.frame));
  const marks = inSpan.map((each) => {
    const mark = element("span", { title: `${clock(each.time)}: ${each.value ?? "skipped"}`, onclick: () => show(sampleAt(each.time)) });
    mark.style.left = percent(each.time);
    mark.style.background = colourOf(each.value);
    return mark;
  });
  $("marks").replaceChildren(...marks);
}

function drawFilmstrip() {
  const length = Math.min(Number($("zoom").value), end() - start());
  const from = Math.min(Math.max(start(), view.times[current] - length / 2), end() - length);
  const times = Array.from({ length: FILMSTRIP_FRAMES }, (_, place) => from + (length * (place + 0.5)) / FILMSTRIP_FRAMES);
  const indices = [...new Set(times.map(sampleAt))];
  const known = new Map([...$("filmstrip").querySelectorAll("img")].map((each) => [each.getAttribute("src"), each]));
  const figures = indices.map((index) => {
    const segment = segmentAt(view.times[index]);
    const src = pictureOf(index, "small");
    const picture = known.get(src) ?? element("img", { src, alt: `The frame at ${clock(view.times[index])}` });
    const stripe = painted(element("div", { className: "stripe" }), segment);
    const caption = element("figcaption", {}, `${clock(view.times[index])} ${labelOf(segment)}`);
    return element("figure", { onclick: () => show(index) }, picture, stripe, caption);
  });
  $("filmstrip").replaceChildren(...figures);
}

// The small picture comes at once. The large one is decoded from the video, so it waits until the scrubbing stops.
function show(index) {
  current = Math.min(Math.max(index, 0), view.times.length - 1);
  const time = view.times[current];
  const size = $("whole").checked ? "whole" : "large";
  const large = pictureOf(current, size);
  if (size === "large") $("frame").src = pictureOf(current, "small");
  $("frame").dataset.time = time;
  clearTimeout(largeTimer);
  largeTimer = setTimeout(() => {
    const onload = () => view && large === pictureOf(current, size) && ($("frame").src = large);
    element("img", { src: large, onload, onerror: () => size === "whole" && showWhole(false) });
    drawFilmstrip();
  }, 80);

  const given = doneAt(current)?.value ?? view.examples[view.frames[current]];
  const said = given === undefined ? `The timeline's value here is: ${labelOf(segmentAt(time))}` : `You answered: ${given}`;
  $("caption").textContent = `${clock(time)}${timeOfDay(time)} · ${time === view.review[0] ? "An answer for this frame would help most." : said}`;
  $("scrubber").value = time;
  view.choices.forEach((value, place) => $("choices").children[place].setAttribute("aria-pressed", value === given));
}

// Acting

function showSuggested() {
  show(view.review.length ? sampleAt(view.review[0]) : current);
}

async function act(action, frame, value = null) {
  if (isBusy) return; // a second click would answer for a frame that the user hasn't seen
  isBusy = true;
  const path = timelinePath();
  const reply = await ask(path, { action, frame, value });
  isBusy = false;
  if (!reply || path !== timelinePath()) return;
  view = reply;
  drawView();
  if (action === "undo" && view.frames.includes(frame)) show(view.frames.indexOf(frame));
  else showSuggested();
}

const answer = (value) => act("answer", view.frames[current], value);
const skip = () => act("skip", view.frames[current]);
const undo = () => view.done.length && act("undo", (doneAt(current) ?? view.done.at(-1)).frame);
const nextUnsettled = () => timelines.find((each) => !each.settled && each.has_evidence);

async function open(timeline) {
  $("timelines").value = timeline.id;
  document.querySelector("main").hidden = true;
  view = null;
  if (!timeline.has_evidence) {
    complain("An earlier version of s3t made this timeline. To review it, run the same `s3t track` command again.");
    return;
  }
  const reply = await ask(timelinePath());
  if (!reply || $("timelines").value !== timeline.id) return;
  view = reply;
  const buttons = view.choices.map((value) => {
    const hint = keyOf(value) === value ? [] : [element("kbd", {}, keyOf(value).toUpperCase())];
    const button = element("button", { onclick: () => answer(value) }, value, ...hint);
    button.style.borderBottomColor = colourOf(value);
    return button;
  });
  $("choices").replaceChildren(...buttons);
  const zooms = ZOOM_SECONDS.filter((seconds) => seconds < end() - start());
  $("zoom").replaceChildren(new Option("the whole video", Infinity), ...zooms.map((seconds) => new Option(`${seconds} s around this frame`, seconds)));
  Object.assign($("scrubber"), { min: start(), max: end() });
  document.querySelector("main").hidden = false;
  $("whole-label").hidden = !view.crop;
  $("whole").checked = false;
  $("box").hidden = true;
  current = 0;
  drawView();
  showSuggested();
}

// Dragging a box

function showWhole(isWhole) {
  $("whole").checked = isWhole;
  $("box").hidden = true;
  show(current);
}

// Where the pointer is: on the stage, and in pixels of the whole frame. The picture is centred and scaled to fit.
function pointAt(event) {
  const [left, top, width, height] = view.crop && !$("whole").checked ? view.crop : [0, 0, ...view.size];
  const stage = $("stage").getBoundingClientRect();
  const scale = Math.min(stage.width / width, stage.height / height);
  const margin = { x: (stage.width - scale * width) / 2, y: (stage.height - scale * height) / 2 };
  const x = Math.round(Math.min(Math.max((event.clientX - stage.left - margin.x) / scale, 0), width));
  const y = Math.round(Math.min(Math.max((event.clientY - stage.top - margin.y) / scale, 0), height));
  return { onStage: [margin.x + scale * x, margin.y + scale * y], inFrame: [left + x, top + y] };
}

const boxOf = ([x, y], [otherX, otherY]) => [Math.min(x, otherX), Math.min(y, otherY), Math.abs(x - otherX), Math.abs(y - otherY)];

$("stage").onpointerdown = (pressed) => {
  const corner = pointAt(pressed);
  $("stage").setPointerCapture(pressed.pointerId);
  $("stage").onpointermove = (moved) => {
    const other = pointAt(moved);
    const [left, top, width, height] = boxOf(corner.onStage, other.onStage).map((each) => `${each}px`);
    Object.assign($("box").style, { left, top, width, height });
    $("box").hidden = false;
    $("coordinates").textContent = boxOf(corner.inFrame, other.inFrame).join(",");
  };
};
$("stage").onlostpointercapture = () => ($("stage").onpointermove = null);
$("whole").onchange = () => showWhole($("whole").checked);

// A key that may be the first digit of a longer number waits a moment for the second.
function type(key) {
  clearTimeout(typingTimer);
  typed += key;
  const exact = view.choices.find((value) => keyOf(value) === typed);
  const finish = () => {
    typed = "";
    if (exact !== undefined) answer(exact);
  };
  const mayGoOn = view.choices.some((value) => keyOf(value) !== typed && keyOf(value).startsWith(typed));
  if (mayGoOn) typingTimer = setTimeout(finish, SECOND_DIGIT_MS);
  else finish();
}

document.addEventListener("keydown", (event) => {
  if (!view || event.ctrlKey || event.metaKey || event.altKey || event.target.tagName === "SELECT") return;
  const key = event.key.toLowerCase();
  const step = { arrowleft: -1, arrowright: 1 }[key];
  if (step) show(current + step * (event.shiftKey ? 10 : 1));
  else if (event.repeat) return;
  else if (key === "enter" && event.target.tagName !== "BUTTON") showSuggested();
  else if (key === "s") skip();
  else if (key === "u") undo();
  else if (/^[a-z0-9]$/.test(key)) type(key);
  else return;
  event.preventDefault();
});
// After a click or a choice, keys go to the page again, and Enter doesn't repeat the answer.
document.addEventListener("click", (event) => event.detail && event.target.closest("button")?.blur());
document.addEventListener("change", (event) => event.target.blur());

$("skip").onclick = skip;
$("undo").onclick = undo;
$("suggested").onclick = showSuggested;
$("next").onclick = () => open(nextUnsettled());
$("zoom").onchange = drawFilmstrip;
$("scrubber").oninput = () => show(sampleAt(Number($("scrubber").value)));
$("bar").onclick = (event) => show(sampleAt(start() + (event.offsetX / $("bar").clientWidth) * (end() - start())));
$("timelines").onchange = () => open(timelines[$("timelines").selectedIndex]);

timelines = (await ask("timelines")) ?? [];
$("timelines").replaceChildren(...timelines.map((each) => new Option("", each.id)));
drawTimelines();
if (timelines.length) open(nextUnsettled() ?? timelines[0]);

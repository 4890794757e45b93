// Labels are users' text, so they only ever reach textContent and fillText.

const LABEL_COLOURS = ["#6ea8fe", "#c69bff", "#5eddd0", "#ff9ec7", "#b5dd6b", "#ffab70", "#9aa5ff"];
const QUIETEST = -80;
const EXPLANATIONS = {
  blank: "The picture is featureless. Is the lens covered?",
  disconnected: "The sensor is gone. It is being reopened.",
  frozen: "The picture has stopped changing.",
  missing: "No source is connected.",
  silent: "The microphone gives digital silence. Is it muted?",
  stalled: "Nothing is arriving from the sensor.",
  starting: "The sensor is back, and filling its first window.",
};

const byId = (id) => document.getElementById(id);
const colour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`);
const percent = (share) => `${Math.round(100 * share)}%`;
const clock = (seconds) => `${Math.floor(seconds / 60)}:${`${Math.floor(seconds % 60)}`.padStart(2, "0")}`;
const toneOf = (reason) => (reason === null ? "good" : reason in EXPLANATIONS ? "bad" : "doubt");
const fromTemplate = (id) => byId(id).content.firstElementChild.cloneNode(true);

let run = null;
let moments = [];
const levels = [];

function setBadge(element, text, tone) {
  element.textContent = text;
  element.className = `badge ${tone}`;
  element.hidden = false;
  return element;
}

function gauge(name, text, share, tone, limit = null) {
  const element = fromTemplate("gauge");
  element.classList.add(tone);
  element.querySelector(".name").textContent = name;
  element.querySelector(".value").textContent = text;
  element.querySelector(".fill").style.width = percent(Math.min(1, share));
  const mark = element.querySelector(".mark");
  mark.hidden = limit === null;
  mark.style.left = percent(limit ?? 0);
  return element;
}

function showAnswer(label, verdict, tone) {
  byId("answer").className = `card ${tone}`;
  byId("label").textContent = label;
  setBadge(byId("verdict"), verdict, tone);
}

function showPrediction({ latest, certain_below: limit, labels, title }) {
  const tone = latest.certain ? "good" : latest.label === null ? "bad" : "doubt";
  const verdict = latest.certain ? `certain · ${percent(latest.confidence)}` : "not certain";
  showAnswer(latest.label ?? "No evidence", verdict, tone);
  const text = `${latest.uncertainty.toFixed(2)} · certain below ${limit.toFixed(2)}`;
  byId("doubt").replaceChildren(gauge("Uncertainty", text, latest.uncertainty, tone, limit));
  byId("title").textContent = `${title} · ${latest.source}`;
  const total = latest.modalities.reduce((sum, { weight }) => sum + weight, 0);
  byId("modalities").replaceChildren(...latest.modalities.map((it) => modalityCard(it, total, labels.length)));
}

function modalityCard(belief, totalWeight, classes) {
  const card = fromTemplate("modality");
  const tone = toneOf(belief.reason);
  card.querySelector("h3").textContent = belief.name;
  setBadge(card.querySelector(".badge"), belief.used ? "counts" : belief.reason, tone);
  const gauges = card.querySelector(".gauges");
  if (belief.label === null) {
    gauges.textContent = EXPLANATIONS[belief.reason] ?? "";
    return card;
  }
  const bars = belief.best.map(([label, share], rank) => gauge(label, percent(share), share, rank ? "plain" : tone));
  card.querySelector(".best").append(...bars);
  gauges.append(uncertaintyGauge(belief, Math.log(classes)));
  if (belief.familiarity !== null) {
    const { familiarity } = belief;
    gauges.append(gauge("Familiarity", percent(familiarity), familiarity, familiarity < 0.5 ? "doubt" : "plain"));
  }
  const say = belief.weight / (totalWeight || 1);
  gauges.append(gauge("Weight", percent(say), say, "plain"));
  return card;
}

function uncertaintyGauge(belief, largest) {
  const { measure, threshold } = belief;
  const nats = belief[measure];
  const name = measure === "entropy" ? "Entropy" : "Doubt";
  const scale = threshold > 0 ? 2 * threshold : largest;
  const text = threshold === null ? nats.toFixed(3) : `${nats.toFixed(3)} / ${threshold.toFixed(3)}`;
  const limit = threshold === null ? null : Math.max(0, threshold / scale);
  const element = gauge(name, text, nats / scale, limit !== null && nats > threshold ? "doubt" : "plain", limit);
  element.title = `${measure.replace("_", " ")} in nats, and its threshold`;
  return element;
}

function showEvents(events) {
  const items = events.toReversed()
    .filter(({ event }, index) => event === "end" || index === 0)
    .map(({ label, start, end }) => {
      const text = end === null ? `${label} since ${clock(start)}` : `${label} ${clock(start)}–${clock(end)}`;
      return setBadge(document.createElement("li"), text, end === null ? "good" : "plain");
    });
  byId("events").replaceChildren(...items);
}

function surface(canvas) {
  const { clientWidth: width, clientHeight: height } = canvas;
  canvas.width = width * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = `12px ${getComputedStyle(canvas).fontFamily}`;
  pen.textBaseline = "middle";
  return { pen, width, height };
}

function showLevel(level) {
  byId("level").textContent = level === null ? "none" : `${Math.round(level)} dB`;
  levels.unshift(level ?? QUIETEST);
  levels.splice(250);
  const { pen, width, height } = surface(byId("levels"));
  pen.fillStyle = LABEL_COLOURS[0];
  levels.forEach((decibels, age) => {
    const size = Math.max(1, height * (1 - decibels / QUIETEST) ** 2);
    pen.fillRect(width - 5 * (age + 1), (height - size) / 2, 3, size);
  });
}

/** Neighbouring moments with the same key, as stretches of time. */
function stretches(hop, keyOf) {
  const found = [];
  for (const moment of moments) {
    const key = keyOf(moment);
    const last = found.at(-1);
    if (last?.key === key && moment.end - last.end < 2.5 * hop) last.end = moment.end;
    else found.push({ key, start: moment.end - hop, end: moment.end });
  }
  return found;
}

function showTimeline({ latest, labels, hop, span, certain_below: limit }) {
  const canvas = byId("timeline");
  const [left, chartTop, chartHeight, rowsTop, row] = [92, 36, 54, 100, 22];
  canvas.style.height = `${rowsTop + row * latest.modalities.length + 16}px`;
  const { pen, width, height } = surface(canvas);
  const first = Math.max(0, latest.end - span);
  const x = (time) => left + (Math.max(0, time - first) / span) * (width - left);
  const y = (uncertainty) => chartTop + chartHeight * (1 - uncertainty);

  const caption = (text, at, top) => {
    pen.fillStyle = colour("faint");
    pen.fillText(text, at, top, left - 8);
  };
  const block = ({ start, end }, top, size, fill, text, ink) => {
    const length = Math.max(1, x(end) - x(start) - 1);
    pen.fillStyle = fill;
    pen.beginPath();
    pen.roundRect(x(start), top, length, size, 4);
    pen.fill();
    pen.fillStyle = ink;
    if (pen.measureText(text).width < length - 10) pen.fillText(text, x(start) + 6, top + size / 2 + 1);
  };

  caption("answer", 0, 14);
  for (const it of stretches(hop, ({ certain, label }) => (certain ? label : null))) {
    const fill = LABEL_COLOURS[labels.indexOf(it.key) % LABEL_COLOURS.length];
    if (it.key === null) block(it, 0, 26, colour("line"), "not certain", colour("faint"));
    else block(it, 0, 26, fill, it.key, colour("page"));
  }

  caption("uncertainty", 0, y(0.5));
  pen.beginPath();
  moments.forEach(({ end, uncertainty }) => pen.lineTo(x(end), y(uncertainty)));
  Object.assign(pen, { strokeStyle: colour("doubt"), fillStyle: `${colour("doubt")}22`, lineWidth: 1.5 });
  pen.stroke();
  pen.lineTo(x(latest.end), y(0));
  pen.lineTo(x(moments[0].end), y(0));
  pen.fill();
  pen.fillStyle = colour("faint");
  for (let at = left; at < width; at += 8) pen.fillRect(at, Math.round(y(limit)), 4, 1);

  latest.modalities.forEach(({ name }, index) => {
    const top = rowsTop + row * index;
    caption(name, 0, top + 9);
    for (const it of stretches(hop, ({ reasons }) => reasons[index])) {
      const tone = colour(toneOf(it.key));
      block(it, top, row - 4, `${tone}30`, it.key ?? "counts", tone);
    }
  });

  for (let time = 10 * Math.ceil(first / 10); x(time) < width - 30; time += 10) {
    caption(clock(time), x(time), height - 6);
  }
}

const ask = (path) => fetch(path, { signal: AbortSignal.timeout(3000) });

async function refreshState() {
  const state = await (await ask(`state?${moments.at(-1)?.number ?? 0}`)).json();
  if (state.run !== run && moments.length) {
    moments = [];
    return;
  }
  run = state.run;
  const wasOffline = document.body.classList.contains("offline");
  document.body.classList.remove("offline");
  setBadge(byId("connection"), "live", "good");
  showLevel(state.level);
  moments.push(...state.timeline);
  if (state.latest && moments.length && (state.timeline.length || wasOffline)) {
    moments = moments.filter(({ end }) => end > moments.at(-1).end - state.span);
    showPrediction(state);
    showEvents(state.events);
    showTimeline(state);
  }
}

function showOffline() {
  document.body.classList.add("offline");
  setBadge(byId("connection"), "not connected", "bad");
  showAnswer("Not connected", "not certain", "bad");
}

async function refreshPicture() {
  const response = await ask("picture");
  if (response.status !== 200) return showPicture(null);
  showPicture(await createImageBitmap(await response.blob()));
}

function showPicture(bitmap) {
  const canvas = byId("picture");
  canvas.hidden = !bitmap;
  byId("no-picture").hidden = Boolean(bitmap);
  if (bitmap) {
    Object.assign(canvas, { width: bitmap.width, height: bitmap.height });
    canvas.getContext("2d").drawImage(bitmap, 0, 0);
    bitmap.close();
  }
}

async function repeat(refresh, milliseconds, onFailure) {
  for (;;) {
    if (!document.hidden) await refresh().catch(onFailure);
    await new Promise((resume) => setTimeout(resume, milliseconds));
  }
}

repeat(refreshState, 100, showOffline);
repeat(refreshPicture, 60, () => showPicture(null));

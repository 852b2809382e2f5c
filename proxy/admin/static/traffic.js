// Rates, from successive readings of the proxy's counts.

const WINDOW_SECONDS = 10;
let readings = [];

/** Rates over the last few seconds, in all and by node; null until there are two readings. */
export function ratesAfter(reading) {
  const now = { ...reading, nodes: new Map(reading.nodes.map((node) => [node.name, node])) };
  readings = readings.filter(({ clock }) => clock < now.clock);
  while (readings.length > 1 && readings[0].clock < now.clock - WINDOW_SECONDS) readings.shift();
  const [then] = readings;
  readings.push(now);
  if (!then) return null;

  // Counts begin again when the proxy restarts, or when a node leaves and comes back.
  const perSecond = (is, was = 0) => (is < was ? is : is - was) / (now.clock - then.clock);
  const total = { requests: 0, errors: 0, hits: 0, misses: 0 };
  const nodes = new Map();
  for (const [name, counts] of now.nodes) {
    const rates = {};
    for (const field of Object.keys(total)) {
      rates[field] = perSecond(counts[field], then.nodes.get(name)?.[field]);
      total[field] += rates[field];
    }
    nodes.set(name, rates);
  }
  return { nodes, total, failures: perSecond(now.failures, then.failures) };
}

export function hitRatio(rates) {
  return rates?.hits || rates?.misses ? rates.hits / (rates.hits + rates.misses) : null;
}

const SECONDS = { s: 1, m: 60 };

/** The seconds in a text such as "2m30s". */
export function parse(text) {
  let total = 0;
  for (const [, count, unit] of text.matchAll(/(\d+)([a-z])/g)) {
    total += Number(count) * SECONDS[unit];
  }
  return total;
}

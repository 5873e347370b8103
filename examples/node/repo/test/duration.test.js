import { equal } from "node:assert/strict";
import { test } from "node:test";

import { parse } from "../duration.js";

test("minutes and seconds add up", () => {
  equal(parse("2m30s"), 150);
});

test("an hour is 3600 seconds", () => {
  equal(parse("1h"), 3600);
});

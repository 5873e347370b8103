import { equal } from "node:assert/strict";
import { test } from "node:test";

// Grading puts this file beside the repo's own tests.
import { parse } from "../duration.js";

test("hours add up with minutes", () => {
  equal(parse("2h5m"), 7500);
});

// Traffic is what the plots show. It is gathered here from successive
// overviews, so that the application keeps no history for a page that is closed.

const keep = 300_000;

// A difference over a longer time, as when the tab was hidden, is no rate of the present.
export const maxGap = 15_000;

export const backlogOf = ({ ready, inFlight, retrying }) => ready + inFlight + retrying;

export class Traffic {
  // rates has {time, in, acked, failed, committed}, in messages a second.
  rates = [];
  // levels has {time, backlog, retrying}.
  levels = [];
  #last = null;

  add({ countedAt, totals }) {
    const time = Date.parse(countedAt);
    const elapsed = time - (this.#last?.time ?? -Infinity);
    // Over a short time, one batch would look like a burst.
    if (elapsed >= 0 && elapsed < 1000) {
      return;
    }
    if (elapsed > 0 && elapsed <= maxGap) {
      // A counter goes down after a deletion.
      const rate = (counter) => (1000 * Math.max(totals[counter] - this.#last.totals[counter], 0)) / elapsed;
      this.rates.push({ time, in: rate("total"), acked: rate("acked"), failed: rate("failed"), committed: rate("committed") });
    }
    this.levels.push({ time, backlog: backlogOf(totals), retrying: totals.retrying });
    this.#last = { time, totals };

    const isKept = (point) => point.time >= time - keep && point.time <= time;
    this.rates = this.rates.filter(isKept);
    this.levels = this.levels.filter(isKept);
  }
}

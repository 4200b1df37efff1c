// Lists in log order that can be paged both ways. The page after another has its
// last message as `after` in the URL, and the page before has its first as `before`.

import { address, link } from "../lib/address.js";
import { pageSize, previewBytes } from "./list.js";

const opposite = { oldest: "newest", newest: "oldest" };

// atTime is the `before` of the page that ends at the URL's time.
const atTime = "time";

// browseRequests asks for the page that a route shows, of the resource at path.
export function browseRequests({ query: { from, after, before } }, path, query, order) {
  const page = (more) => address(path, { ...query, from, limit: pageSize, cut: previewBytes, ...more });
  if (before) {
    return { list: page({ order: opposite[order], after: before === atTime ? null : before }) };
  }
  return { list: page({ order, after }), ...(from && !after && { earlier: page({ order: opposite[order], limit: 1 }) }) };
}

// browsed returns the list to show, with the URLs of the pages around it.
export function browsed({ path, query }, { list, earlier }) {
  const to = (place) => link(path, { ...query, after: null, before: null, ...place });
  const items = query.before ? list.items.toReversed() : list.items;
  const hasPrevious = query.before ? list.next : query.after || earlier?.items.length > 0;
  const hasNext = query.before ? items.length > 0 : list.next;
  const pages = {
    first: (query.after || query.before || query.from) && to({ from: null }),
    previous: hasPrevious && to({ before: items[0]?.ref ?? (query.after || atTime) }),
    next: hasNext && to({ after: items.at(-1).ref }),
  };
  return { ...list, items, pages };
}

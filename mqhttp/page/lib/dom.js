// A view describes the page with h, and patch makes the document match the
// description. Elements that are still wanted stay where they are, so a refresh
// keeps focus, scroll, typed text and selected text.
//
// A string only ever becomes a text node or an attribute's value. Nothing here
// parses markup, which is why a message's text cannot become part of the page.

const svgNamespace = "http://www.w3.org/2000/svg";

// These are set as properties, because their attributes give only the initial state.
const liveProperties = new Set(["checked", "indeterminate"]);

// descriptions holds what each element was last made to match.
const descriptions = new WeakMap();

// h describes an element. The selector is a tag followed by classes, as in
// "td.number". Among the attributes, `key` identifies the element among its
// siblings, and a name such as `onclick` sets a handler. An attribute or child
// that is false, null or undefined is left out.
export function h(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const { key, ...rest } = attributes;
  const className = [...classes, rest.class].filter(Boolean).join(" ");
  return { tag, key, attributes: { ...rest, class: className || null }, children };
}

// patch makes the children of parent match a description or a list of them.
export function patch(parent, children) {
  const wanted = [children].flat(Infinity).filter(isPresent);
  const spare = Map.groupBy(parent.childNodes, (node) => identity(descriptions.get(node)));
  const nodes = wanted.map((child) => spare.get(identity(child))?.shift() ?? create(parent, child));
  for (const unwanted of spare.values()) {
    unwanted.forEach((node) => node.remove());
  }
  arrange(parent, nodes);
  nodes.forEach((node, i) => update(node, wanted[i]));
}

function isPresent(value) {
  return value !== false && value !== null && value !== undefined;
}

// identity is equal for two descriptions that one node may serve in turn.
function identity(child) {
  if (!child?.tag) {
    return "text";
  }
  return `${child.tag} ${child.key ?? child.attributes.class?.split(" ")[0]}`;
}

function create(parent, child) {
  if (!child.tag) {
    return document.createTextNode("");
  }
  return document.createElementNS(child.tag === "svg" ? svgNamespace : parent.namespaceURI, child.tag);
}

// arrange puts nodes in order, first to last, since a select chooses the option
// that it gets first. Moving an element takes its focus away, so the others move
// around the one that has it.
function arrange(parent, nodes) {
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node !== next && !node.contains(document.activeElement)) {
      parent.insertBefore(node, next);
    }
    next = node.nextSibling;
  }
}

function update(node, child) {
  if (!child.tag) {
    const text = visible(String(child));
    if (node.data !== text) {
      node.data = text;
    }
    return;
  }
  const before = descriptions.get(node)?.attributes ?? {};
  for (const name of Object.keys({ ...before, ...child.attributes })) {
    const value = child.attributes[name];
    if (liveProperties.has(name)) {
      node[name] = Boolean(value);
    } else if (value !== before[name]) {
      setAttribute(node, name, value);
    }
  }
  descriptions.set(node, child);
  patch(node, child.children);
}

function setAttribute(element, name, value) {
  if (name.startsWith("on")) {
    element[name] = value || null;
  } else if (name === "value" && element.localName === "input") {
    // This is reached only when the description changes, so typed text outlasts a refresh.
    element.value = value ?? "";
  } else if (isPresent(value)) {
    element.setAttribute(name, value === true ? "" : value);
  } else {
    element.removeAttribute(name);
  }
}

// visible replaces the characters that would hide text or turn it around with
// signs that name them. Tabs and line ends stay.
function visible(text) {
  return text.replace(/(?!\r\n|[\t\n])[\p{Cc}\p{Bidi_Control}]/gu, (character) => {
    const code = character.codePointAt(0).toString(16).toUpperCase();
    return `‹U+${code.padStart(4, "0")}›`;
  });
}

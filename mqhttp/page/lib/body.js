// A message's body as text to read.

// Deeper levels are not indented further, so that the output grows no faster than the input.
const maxIndent = 24;

// A token is a string, an empty pair of brackets, a punctuation mark or a bare
// value.
const jsonToken = /"(?:[^"\\]|\\.)*"|\{\s*\}|\[\s*\]|[{}[\],:]|[^\s{}[\],:"]+/g;

export function isJSON(text) {
  try {
    JSON.parse(text);
    return true;
  } catch {
    return false;
  }
}

// indentJSON returns the pieces of the indented text, each with its kind: key,
// string, literal or mark. It changes only white space. Parsing would round
// large numbers, reorder keys and drop repeated ones.
export function indentJSON(text) {
  const tokens = text.match(jsonToken) ?? [];
  let depth = 0;
  const newLine = () => "\n" + "  ".repeat(Math.min(Math.max(depth, 0), maxIndent));
  return tokens.map((token, i) => {
    switch (token) {
      case "{":
      case "[":
        depth++;
        return { kind: "mark", text: token + newLine() };
      case "}":
      case "]":
        depth--;
        return { kind: "mark", text: newLine() + token };
      case ",":
        return { kind: "mark", text: token + newLine() };
      case ":":
        return { kind: "mark", text: ": " };
    }
    if (token.startsWith('"')) {
      return { kind: tokens[i + 1] === ":" ? "key" : "string", text: token };
    }
    return /^[{[]/.test(token) ? { kind: "mark", text: token[0] + token.at(-1) } : { kind: "literal", text: token };
  });
}

// bytesOf returns the bytes of a body, whichever field has them.
export function bytesOf({ body = "", bodyBase64 }) {
  return bodyBase64 ? Uint8Array.from(atob(bodyBase64), (byte) => byte.charCodeAt(0)) : new TextEncoder().encode(body);
}

export const textOf = (bytes) => new TextDecoder("utf-8", { ignoreBOM: true }).decode(bytes);

// isBinary is true of what is not UTF-8, and of what has more than a few control characters, as a run of zeros does.
export function isBinary({ body = "", bodyBase64 }) {
  const controls = body.length - body.replace(/[^\P{Cc}\t\r\n]+/gu, "").length;
  return Boolean(bodyBase64) || controls > Math.max(body.length / 16, 4);
}

// preview gives the start of a body in a line.
export const preview = (message) => (isBinary(message) ? hex(bytesOf(message).subarray(0, 200)) : message.body);

// hex gives bytes as "89 50 4e".
const hex = (bytes) => Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join(" ");

// hexDump gives lines of an offset, 16 bytes, and those of them that are printable.
export function hexDump(bytes) {
  const lines = [];
  for (let offset = 0; offset < bytes.length; offset += 16) {
    const row = bytes.subarray(offset, offset + 16);
    lines.push(`${offset.toString(16).padStart(8, "0")}  ${hex(row).padEnd(47)}  ${String.fromCharCode(...row).replace(/[^ -~]/g, ".")}`);
  }
  return lines.join("\n");
}

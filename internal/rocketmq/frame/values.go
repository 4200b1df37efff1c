package frame

import "bytes"

// HasMoreValues reports whether JSON text has more than about limit members and
// elements, at any depth. It allocates nothing, whereas decoding can turn each
// two-byte element into a large struct, so call it first.
func HasMoreValues(text []byte, limit int) bool {
	if bytes.Count(text, []byte{','}) < limit {
		return false
	}
	commas, quoted := 0, false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '\\':
			i++
		case c == '"':
			quoted = !quoted
		case c == ',' && !quoted:
			commas++
		}
	}
	return commas >= limit
}

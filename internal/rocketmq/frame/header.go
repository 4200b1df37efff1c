package frame

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
)

// languages is RocketMQ's LanguageCode, indexed by its binary value.
var languages = []string{"JAVA", "CPP", "DOTNET", "PYTHON", "DELPHI", "ERLANG", "RUBY", "OTHER", "HTTP", "GO", "PHP", "OMS", "RUST"}

const otherLanguage = 7

type jsonHeader[Value any] struct {
	Code     int32            `json:"code"`
	Fields   map[string]Value `json:"extFields,omitempty"`
	Flag     int32            `json:"flag"`
	Language string           `json:"language"`
	Opaque   int32            `json:"opaque"`
	Remark   string           `json:"remark,omitempty"`
	Version  int16            `json:"version"`
}

// scalar is a field's value. The C++ client writes numbers and booleans
// bare, and a broker takes them as text.
type scalar string

func (s *scalar) UnmarshalJSON(b []byte) error {
	if b[0] == '-' || b[0] >= '0' && b[0] <= '9' || b[0] == 't' || b[0] == 'f' {
		*s = scalar(b)
		return nil
	}
	if b[0] == '"' && !slices.ContainsFunc(b, func(c byte) bool { return c == '\\' || c > '~' }) {
		*s = scalar(b[1 : len(b)-1])
		return nil
	}
	return json.Unmarshal(b, (*string)(s))
}

var errManyFields = fmt.Errorf("%w: the header has more than the limit of %d fields", ErrTooLarge, maxFields)

func (c *Command) parseJSON(b []byte) error {
	const fixedMembers = 8 // These are code, flag and the like.
	if HasMoreValues(b, maxFields+fixedMembers) {
		return errManyFields
	}
	var h jsonHeader[scalar]
	if err := json.Unmarshal(b, &h); err != nil {
		return err
	}
	if len(h.Fields) > maxFields {
		return errManyFields
	}
	c.Code, c.Language, c.Version, c.Opaque, c.Flag, c.Remark = h.Code, h.Language, h.Version, h.Opaque, h.Flag, h.Remark
	c.Fields = make(map[string]string, len(h.Fields))
	for name, value := range h.Fields {
		c.Fields[name] = string(value)
	}
	return nil
}

func (c *Command) appendJSON(dst []byte) ([]byte, error) {
	b, err := json.Marshal(jsonHeader[string]{c.Code, c.Fields, c.Flag, c.Language, c.Opaque, c.Remark, c.Version})
	return append(dst, b...), err
}

var errShortHeader = errors.New("a length runs past the end of the binary header")

func (c *Command) parseBinary(b []byte) error {
	const fixed = 13
	if len(b) < fixed {
		return errShortHeader
	}
	c.Code = int32(int16(binary.BigEndian.Uint16(b)))
	c.Language = languages[otherLanguage]
	if int(b[2]) < len(languages) {
		c.Language = languages[b[2]]
	}
	c.Version = int16(binary.BigEndian.Uint16(b[3:]))
	c.Opaque = int32(binary.BigEndian.Uint32(b[5:]))
	c.Flag = int32(binary.BigEndian.Uint32(b[9:]))

	remark, rest, hasRemark := cut(b[fixed:], 4)
	pairs, _, hasPairs := cut(rest, 4)
	if !hasRemark || !hasPairs {
		return errShortHeader
	}
	c.Remark, c.Fields = string(remark), map[string]string{}
	for len(pairs) > 0 {
		name, rest, hasName := cut(pairs, 2)
		value, rest, hasValue := cut(rest, 4)
		if !hasName || !hasValue {
			return errShortHeader
		}
		// Each value is a copy, so that keeping one does not keep the header.
		c.Fields[string(name)], pairs = string(value), rest
		if len(c.Fields) > maxFields {
			return errManyFields
		}
	}
	return nil
}

// cut splits off text that follows its length, a number of width bytes.
func cut(s []byte, width int) (text, rest []byte, ok bool) {
	if len(s) < width {
		return nil, nil, false
	}
	var n int64
	for i := range width {
		n = n<<8 | int64(s[i])
	}
	s = s[width:]
	if n > int64(len(s)) {
		return nil, nil, false
	}
	return s[:n], s[n:], true
}

func (c *Command) appendBinary(dst []byte) ([]byte, error) {
	language := slices.Index(languages, c.Language)
	if language < 0 {
		language = otherLanguage
	}
	be := binary.BigEndian
	dst = append(be.AppendUint16(dst, uint16(c.Code)), byte(language))
	dst = be.AppendUint16(dst, uint16(c.Version))
	dst = be.AppendUint32(dst, uint32(c.Opaque))
	dst = be.AppendUint32(dst, uint32(c.Flag))
	dst = append(be.AppendUint32(dst, uint32(len(c.Remark))), c.Remark...)
	dst = be.AppendUint32(dst, 0)
	pairs := len(dst)
	for name, value := range c.Fields {
		if len(name) > math.MaxUint16 {
			return nil, fmt.Errorf("%w: a field name of %d bytes, and the limit is %d", ErrTooLarge, len(name), math.MaxUint16)
		}
		dst = append(be.AppendUint16(dst, uint16(len(name))), name...)
		dst = append(be.AppendUint32(dst, uint32(len(value))), value...)
	}
	be.PutUint32(dst[pairs-4:], uint32(len(dst)-pairs))
	return dst, nil
}

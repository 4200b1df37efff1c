package mqsql

import (
	"database/sql"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

// The tests on real databases are in interop/outbox, which keeps their drivers out of this module.

func TestEveryFieldOfAMessageIsCarried(t *testing.T) {
	const text = "a=b&c %zz+\x00\xff é"
	samples := map[reflect.Type]reflect.Value{}
	for _, sample := range []any{
		text, true, int32(-7), new(int32), time.Unix(1<<40, 8), map[string]string{text: text, "topic": ""},
		strings.Split(strings.Repeat("z,a,", 6000)+text, ","),
	} {
		samples[reflect.TypeOf(sample)] = reflect.ValueOf(sample)
	}
	for _, field := range reflect.VisibleFields(reflect.TypeFor[mq.Message]()) {
		if field.Name == "Body" || field.Name == "Delay" { // One has a column, and the other becomes DeliverAt.
			continue
		}
		require.Contains(t, samples, field.Type, field.Name)
		sent, read := mq.Message{Topic: "t"}, mq.Message{}
		reflect.ValueOf(&sent).Elem().FieldByIndex(field.Index).Set(samples[field.Type])
		encoded := encodeFields(sent)
		assert.Equal(t, asText(encoded), encoded)
		require.NoError(t, decodeFields(encoded, &read))
		assert.Equal(t, sent, read, "Message.%s is not carried", field.Name)
	}
}

func TestAFieldThatCannotBeReadIsAnError(t *testing.T) {
	for _, bad := range []string{"priority=9", "flag=4294967296", "queue=", "expireAt=soon", "tag=%zz"} {
		var m mq.Message
		assert.ErrorContains(t, decodeFields(bad+"&topic=t", &m), bad)
		assert.Equal(t, "t", m.Topic)
	}
}

func TestBadOptionsAreRefused(t *testing.T) {
	bad := []Options{{}, {Dialect: 3}, {Dialect: SQLite, Poll: -1}}
	for _, table := range []string{`a"; DROP TABLE users; --`, "a b", "A", "a.b.c", ".a", "a\n", strings.Repeat("a", 61)} {
		bad = append(bad, Options{Dialect: SQLite, Table: table})
	}
	for _, opts := range bad {
		_, err := New(new(sql.DB), opts)
		assert.ErrorIs(t, err, mq.ErrInvalid, "%+v", opts)
	}
	_, err := New(nil, Options{Dialect: SQLite})
	assert.ErrorIs(t, err, mq.ErrInvalid)
}

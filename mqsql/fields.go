package mqsql

import (
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/mq/mq"
)

// A row has all of a Message but its Body in one text, in the form of a URL's query.
// Unlike JSON, that keeps every byte of a string and every year of a time.

const propertyPrefix = "p."

// encodeFields takes a message with no Delay.
func encodeFields(m mq.Message) string {
	fields := url.Values{"key": m.Keys}
	for name, text := range textFields(&m) {
		if *text != "" {
			fields.Set(name, *text)
		}
	}
	for name, t := range timeFields(&m) {
		if !t.IsZero() {
			fields.Set(name, fmt.Sprintf("%d.%09d", t.Unix(), t.Nanosecond()))
		}
	}
	for name, value := range m.Properties {
		fields.Set(propertyPrefix+name, value)
	}
	if m.Flag != 0 {
		fields.Set("flag", fmt.Sprint(m.Flag))
	}
	if m.Queue != nil {
		fields.Set("queue", fmt.Sprint(*m.Queue))
	}
	if m.Replace {
		fields.Set("replace", "true")
	}
	return fields.Encode()
}

func textFields(m *mq.Message) map[string]*string {
	return map[string]*string{"topic": &m.Topic, "tag": &m.Tag, "orderKey": &m.OrderKey, "dedupKey": &m.DedupKey, "uniqueKey": &m.UniqueKey}
}

func timeFields(m *mq.Message) map[string]*time.Time {
	return map[string]*time.Time{"deliverAt": &m.DeliverAt, "expireAt": &m.ExpireAt}
}

// decodeFields sets all the fields that it can. One that it does not know is an error, so that
// an older relay does not send a newer program's message without it.
func decodeFields(encoded string, m *mq.Message) (failure error) {
	texts, times := textFields(m), timeFields(m)
	for pair := range strings.SplitSeq(encoded, "&") { // url.ParseQuery takes fewer pairs than a message may have keys.
		name, value, _ := strings.Cut(pair, "=")
		name, badName := url.QueryUnescape(name)
		value, badValue := url.QueryUnescape(value)
		err := errors.Join(badName, badValue)
		switch {
		case err != nil:
		case texts[name] != nil:
			*texts[name] = value
		case times[name] != nil:
			var seconds, nanos int64
			_, err = fmt.Sscanf(value, "%d.%d", &seconds, &nanos)
			*times[name] = time.Unix(seconds, nanos)
		case name == "key":
			m.Keys = append(m.Keys, value)
		case name == "flag":
			m.Flag, err = parseInt32(value)
		case name == "replace":
			m.Replace, err = strconv.ParseBool(value)
		case name == "queue":
			m.Queue = new(int32)
			*m.Queue, err = parseInt32(value)
		case strings.HasPrefix(name, propertyPrefix):
			if m.Properties == nil {
				m.Properties = map[string]string{}
			}
			m.Properties[name[len(propertyPrefix):]] = value
		default:
			err = errors.New("this release of mqsql does not know it")
		}
		if err != nil {
			failure = fmt.Errorf("the field %.64q cannot be read: %w", pair, err)
		}
	}
	return failure
}

func parseInt32(text string) (int32, error) {
	n, err := strconv.ParseInt(text, 10, 32)
	return int32(n), err
}

package remoting

import (
	"fmt"
	"strconv"

	"github.com/mq/mq/internal/rocketmq/frame"
)

// A name server keeps values under a namespace and a key. Clients write one when
// they create an ordered topic. The server only stores them.
const (
	maxNameKey   = 255
	maxNameValue = 4 << 10
)

// nameKey returns the name of the row that a request's namespace and key stand for.
func nameKey(r *request) (string, error) {
	namespace, key := r.text("namespace"), r.text("key")
	if n := max(len(namespace), len(key)); n > maxNameKey {
		return "", fmt.Errorf("the namespace or key is %d bytes, and the limit is %d", n, maxNameKey)
	}
	return strconv.Quote(namespace) + "/" + key, r.err
}

func handlePutKey(c *conn, r *request) (*frame.Command, error) {
	name, err := nameKey(r)
	if err != nil {
		return nil, err
	}
	value := r.Fields["value"]
	if len(value) > maxNameValue {
		return nil, fmt.Errorf("the value is %d bytes, and the limit is %d", len(value), maxNameValue)
	}
	return nil, c.settings.nameKeys.put(c.ctx, name, value)
}

func handleGetKey(c *conn, r *request) (*frame.Command, error) {
	name, err := nameKey(r)
	if err != nil {
		return nil, err
	}
	value, stored := c.settings.nameKeys.lookup(name)
	if !stored {
		return nil, refuse(codeNotFound, "namespace %q has no key %q", r.Fields["namespace"], r.Fields["key"])
	}
	return &frame.Command{Fields: fields{"value": value}}, nil
}

func handleDeleteKey(c *conn, r *request) (*frame.Command, error) {
	name, err := nameKey(r)
	if err != nil {
		return nil, err
	}
	return nil, c.settings.nameKeys.remove(c.ctx, name)
}

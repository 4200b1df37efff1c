package remoting

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/mq/mq/internal/rocketmq/frame"
)

func handleUpdateGroup(c *conn, r *request) (*frame.Command, error) {
	g := defaultGroup("")
	if err := decodeBody(c, r, &g); err != nil {
		return nil, err
	}
	if err := checkName("group", g.Name, maxGroupName); err != nil {
		return nil, err
	}
	g.RetryQueues = 1
	return nil, c.settings.groups.put(c.ctx, g.Name, g)
}

// allGroups returns the groups that have offsets, live members or settings.
func allGroups(c *conn) (map[string]groupSettings, error) {
	stats, err := c.broker.Stats(c.ctx)
	if err != nil {
		return nil, err
	}
	table := map[string]groupSettings{}
	add := func(name string) { table[name] = c.settings.groups.get(name) }
	for _, g := range stats.Groups {
		add(g.Group)
	}
	for _, p := range c.peers(func(who *client) bool { return len(who.consumers) > 0 }) {
		for name := range p.consumers {
			add(name)
		}
	}
	for _, name := range c.settings.groups.names() {
		add(name)
	}
	return table, nil
}

func handleListGroups(c *conn, _ *request) (*frame.Command, error) {
	table, err := allGroups(c)
	if err != nil {
		return nil, err
	}
	return jsonResponse(object{"subscriptionGroupTable": table, "dataVersion": dataVersion()})
}

func handleDeleteGroup(c *conn, r *request) (*frame.Command, error) {
	group := r.text("groupName")
	if r.err != nil {
		return nil, r.err
	}
	// The offsets go whatever removeOffset says: left behind, they would keep messages for good.
	if err := ignoreNotFound(c.broker.DeleteGroup(c.ctx, group)); err != nil {
		return nil, err
	}
	return nil, errors.Join(c.settings.groups.remove(c.ctx, group), c.settings.spareOffsets.remove(c.ctx, "", group))
}

func handleGroupsOfTopic(c *conn, r *request) (*frame.Command, error) {
	topic := r.text("topic")
	stats, err := c.broker.Stats(c.ctx)
	if err := errors.Join(r.err, err); err != nil {
		return nil, err
	}
	groups := []string{}
	for _, g := range stats.Groups {
		if g.Topic == topic {
			groups = append(groups, g.Group)
		}
	}
	for _, p := range c.peers(func(who *client) bool { return len(who.consumers) > 0 }) {
		for name, m := range p.consumers {
			if m.topics[topic] != nil {
				groups = append(groups, name)
			}
		}
	}
	slices.Sort(groups)
	return jsonResponse(object{"groupList": slices.Compact(groups)})
}

func connectionSet(peers []peer) []object {
	var set []object
	for _, p := range peers {
		set = append(set, object{"clientId": p.id, "clientAddr": p.remote.String(), "language": p.language, "version": p.version})
	}
	return set
}

func offline(group string) error {
	return refuse(codeConsumerOffline, "group %q has no live consumer", group)
}

func handleConsumerConnections(c *conn, r *request) (*frame.Command, error) {
	group := r.text("consumerGroup")
	if r.err != nil {
		return nil, r.err
	}
	members := c.members(group)
	if len(members) == 0 {
		return nil, offline(group)
	}
	m := members[0].consumers[group]
	return jsonResponse(object{
		"connectionSet": connectionSet(members), "subscriptionTable": m.topics,
		"consumeType": m.Type, "messageModel": m.Model, "consumeFromWhere": m.From,
	})
}

func handleProducerConnections(c *conn, r *request) (*frame.Command, error) {
	group := r.text("producerGroup")
	if r.err != nil {
		return nil, r.err
	}
	producers := c.producers(group)
	if len(producers) == 0 {
		return nil, fmt.Errorf("group %q has no live producer", group)
	}
	return jsonResponse(object{"connectionSet": connectionSet(producers)})
}

// handleAllProducers lists the connected clients of each producer group.
func handleAllProducers(c *conn, _ *request) (*frame.Command, error) {
	groups := map[string][]object{}
	for _, p := range c.peers(func(who *client) bool { return len(who.producers) > 0 }) {
		about := object{
			"clientId": p.id, "remoteIP": "/" + p.remote.String(), "language": cmp.Or(p.language, "OTHER"),
			"version": p.version, "lastUpdateTimestamp": p.updated.UnixMilli(),
		}
		for group := range p.producers {
			groups[group] = append(groups[group], about)
		}
	}
	return jsonResponse(object{"data": groups})
}

// addressee returns the consumer that an administrator's request is meant for.
func (s *Server) addressee(r *request) (*conn, error) {
	group, id := r.text("consumerGroup"), r.text("clientId")
	if r.err != nil {
		return nil, r.err
	}
	for _, p := range s.members(group) {
		if p.id == id {
			return p.conn, nil
		}
	}
	return nil, fmt.Errorf("client %.100q of group %.300q is not connected", id, group)
}

// forward passes on a request, without the administrator's signature and with
// the body that body returns, and returns the client's response.
func forward(to *conn, r *request, body func() ([]byte, error)) (*frame.Command, error) {
	for _, name := range []string{"AccessKey", "SecurityToken", "Signature"} {
		delete(r.Fields, name)
	}
	response, err := to.call(func() (*frame.Command, error) {
		b, err := body()
		return &frame.Command{Code: r.Code, Fields: r.Fields, Body: b}, err
	})
	if err == nil && to.output.full() {
		return nil, errOutputFull
	}
	return response, err
}

func handleRelay(c *conn, r *request) (*frame.Command, error) {
	to, err := c.addressee(r)
	if err != nil {
		return nil, err
	}
	return forward(to, r, func() ([]byte, error) { return nil, nil })
}

// handleConsumeNow has one consumer handle one stored message.
func handleConsumeNow(c *conn, r *request) (*frame.Command, error) {
	to, err := c.addressee(r)
	if err != nil {
		return nil, err
	}
	offset, err := parseOffsetID(r.Fields["msgId"])
	if err != nil {
		return nil, err
	}
	r.Fields["brokerName"] = brokerName
	return forward(to, r, func() ([]byte, error) { return to.encodedAt(offset) })
}

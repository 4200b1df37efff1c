package main

import (
	"slices"
	"strings"

	"github.com/mq/mq/internal/api"
)

// message is the form in which a message is printed.
type message = api.Message

// printed leaves out what only a client of the API has use for.
func printed(m message) message {
	m.Served = api.Served{}
	return m
}

func formatStamp(s api.Stamp) string {
	if t, err := s.Time(); err == nil {
		return formatTime(t)
	}
	return string(s)
}

// allKeys returns each key that --key would find a message by, other than its id.
func allKeys(m message) string {
	m = m.Decoded()
	keys := slices.Clone(m.Keys)
	for _, key := range []string{m.OrderKey, m.UniqueKey} {
		if key != "" && !slices.Contains(keys, key) {
			keys = append(keys, key)
		}
	}
	return strings.Join(keys, " ")
}

var (
	storedColumn   = text("STORED", func(m message) string { return formatStamp(m.StoreTime) })
	dueColumn      = text("DUE", func(m message) string { return formatStamp(m.Due) })
	idColumn       = text("ID", func(m message) string { return m.ID })
	topicColumn    = text("TOPIC", func(m message) string { return m.Topic })
	tagColumn      = text("TAG", func(m message) string { return m.Decoded().Tag })
	keysColumn     = text("KEYS", func(m message) string { return strings.Join(m.Decoded().Keys, " ") })
	anyKeyColumn   = text("KEYS", allKeys)
	attemptsColumn = number("ATTEMPTS", func(m message) int { return m.Attempts })
	errorColumn    = text("ERROR", func(m message) string { return m.LastError })
	bodyColumn     = text("BODY", message.Content)

	messageColumns = []column[message]{storedColumn, idColumn, tagColumn, keysColumn, bodyColumn}
)

package mq

import (
	"io"

	"github.com/mq/mq/internal/attach"
)

func init() {
	attach.SettingsOf = func(broker io.Closer) attach.Settings {
		o := &broker.(*Broker).opts
		return attach.Settings{MaxMessageSize: o.MaxMessageSize, Retention: o.Retention, UnsafeNoSync: o.UnsafeNoSync}
	}
}

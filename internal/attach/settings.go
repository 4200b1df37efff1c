package attach

import (
	"io"
	"time"
)

// SettingsOf returns the settings of a *mq.Broker. Package mq sets it.
var SettingsOf func(broker io.Closer) Settings

// Settings are the options that a server reports of its broker, with the defaults filled in.
type Settings struct {
	MaxMessageSize int
	Retention      time.Duration
	UnsafeNoSync   bool
}

package commitlog

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/mq/mq/internal/rocketmq/commitlog/durable"
	"github.com/mq/mq/internal/rocketmq/commitlog/fastjson"
)

// A broker's store directory has the log in logDir, and the two files in configDir.
const (
	logDir, configDir       = "commitlog", "config"
	topicsFile, offsetsFile = "topics.json", "consumerOffset.json"
)

// These are the bits of a topic's permission.
const permInherit, permWrite, permRead = 1, 2, 4

// Config is what a broker keeps beside its log.
type Config struct {
	// Queues is how many queues each topic has. It leaves out the topics that
	// are only templates for others, such as the one named after the cluster.
	Queues map[string]int
	// Listed has every topic of the broker, and is nil if they are not known. Write ignores it.
	Listed map[string]bool
	// ListedAt is when the broker last changed its topics, in Unix milliseconds.
	// A topic made later may be missing from Listed. An undated list holds for good. Write ignores it.
	ListedAt int64
	// Offsets is the first offset in each queue that a group has not finished.
	Offsets map[Subscription]map[int32]int64
}

// Subscription is a group's reading of a topic.
type Subscription struct{ Topic, Group string }

type topicsJSON struct {
	Version struct {
		Counter   int64 `json:"counter"`
		Timestamp int64 `json:"timestamp"`
	} `json:"dataVersion"`
	Topics map[string]topicJSON `json:"topicConfigTable"`
}

type topicJSON struct {
	Order       bool   `json:"order"`
	Perm        int    `json:"perm"`
	ReadQueues  int    `json:"readQueueNums"`
	FilterType  string `json:"topicFilterType"`
	Name        string `json:"topicName"`
	SysFlag     int    `json:"topicSysFlag"`
	WriteQueues int    `json:"writeQueueNums"`
}

type offsetsJSON struct {
	Offsets map[string]map[int32]int64 `json:"offsetTable"` // A key is topic@group.
}

// ConfigBeside returns where a broker whose log is in dir keeps its Config, or
// "" if dir does not have the name that a broker gives it.
func ConfigBeside(dir string) string {
	dir = filepath.Clean(dir)
	if filepath.Base(dir) != logDir {
		return ""
	}
	return filepath.Join(filepath.Dir(dir), configDir)
}

// ReadConfig reads a broker's config directory. A file that is missing counts as
// empty. So does one that cannot be read, for which it also returns an error.
func ReadConfig(dir string) (Config, []error) {
	var problems []error
	topics, err := readJSON[topicsJSON](filepath.Join(dir, topicsFile), "topicConfigTable")
	if err != nil {
		problems = append(problems, err)
	}
	offsets, err := readJSON[offsetsJSON](filepath.Join(dir, offsetsFile), "offsetTable")
	if err != nil {
		problems = append(problems, err)
	}
	c := Config{Queues: map[string]int{}, Offsets: map[Subscription]map[int32]int64{}}
	if topics.Topics != nil {
		c.Listed, c.ListedAt = map[string]bool{}, cmp.Or(topics.Version.Timestamp, math.MaxInt64)
	}
	for name, t := range topics.Topics {
		c.Listed[name] = true
		if t.Perm&permInherit == 0 {
			c.Queues[name] = max(t.ReadQueues, t.WriteQueues)
		}
	}
	for key, queues := range offsets.Offsets {
		topic, group, ok := strings.Cut(key, "@")
		if !ok {
			problems = append(problems, fmt.Errorf("%s: the key %.200q is not topic@group", filepath.Join(dir, offsetsFile), key))
			continue
		}
		c.Offsets[Subscription{topic, group}] = queues
	}
	return c, problems
}

// readJSON reads a file that must have a member named table. Like a broker, it
// turns to the copy whose name ends in .bak if the file is missing or empty.
func readJSON[T topicsJSON | offsetsJSON](path, table string) (T, error) {
	var none, value T
	for _, path := range []string{path, path + ".bak"} {
		text, err := os.ReadFile(path)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return none, err
		}
		text = fastjson.QuoteKeys(bytes.TrimPrefix(text, []byte("\ufeff")))
		if len(bytes.TrimSpace(text)) == 0 {
			continue
		}
		var members map[string]json.RawMessage
		if err := json.Unmarshal(text, &members); err != nil {
			return none, explainJSON(path, text, err)
		} else if members[table] == nil {
			return none, fmt.Errorf("%s is passed over: it has no %q", path, table)
		} else if err := json.Unmarshal(text, &value); err != nil {
			return none, explainJSON(path, text, err)
		}
		break
	}
	return value, nil
}

func explainJSON(path string, text []byte, err error) error {
	var syntax *json.SyntaxError
	var mismatch *json.UnmarshalTypeError
	offset, cause := int64(0), err.Error()
	if errors.As(err, &syntax) {
		offset = syntax.Offset
	} else if errors.As(err, &mismatch) {
		offset, cause = mismatch.Offset, fmt.Sprintf("a broker writes no JSON %s there", mismatch.Value)
	}
	return fmt.Errorf("%s is passed over: line %d: %s", path, 1+bytes.Count(text[:offset], []byte("\n")), cause)
}

// CheckNoConfig returns an error if dir has a file that [Config.Write] would write.
func CheckNoConfig(dir string) error {
	for _, name := range []string{topicsFile, offsetsFile} {
		if _, err := os.Lstat(filepath.Join(dir, name)); err == nil {
			return fmt.Errorf("%s exists", filepath.Join(dir, name))
		}
	}
	return nil
}

// Write writes both files into dir, or neither. It replaces no file.
func (c Config) Write(dir string) error {
	topics, offsets := topicsJSON{Topics: map[string]topicJSON{}}, offsetsJSON{Offsets: map[string]map[int32]int64{}}
	topics.Version.Timestamp = time.Now().UnixMilli()
	for name, n := range c.Queues {
		topics.Topics[name] = topicJSON{Name: name, Perm: permRead | permWrite, ReadQueues: n, WriteQueues: n, FilterType: "SINGLE_TAG"}
	}
	for s, queues := range c.Offsets {
		offsets.Offsets[s.Topic+"@"+s.Group] = queues
	}
	topicsText, topicsErr := json.MarshalIndent(topics, "", "\t")
	offsetsText, offsetsErr := json.MarshalIndent(offsets, "", "\t")
	if err := errors.Join(topicsErr, offsetsErr, durable.MkdirAll(dir)); err != nil {
		return err
	}
	if err := writeFile(filepath.Join(dir, topicsFile), topicsText); err != nil {
		return err
	}
	if err := writeFile(filepath.Join(dir, offsetsFile), fastjson.UnquoteKeys(offsetsText)); err != nil {
		return errors.Join(err, os.Remove(filepath.Join(dir, topicsFile)))
	}
	return nil
}

func writeFile(path string, text []byte) error {
	return durable.Create(path, func(w io.Writer) error {
		_, err := w.Write(append(text, '\n'))
		return err
	})
}

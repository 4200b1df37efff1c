package suite_test

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"flag"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

// vectors reads the cases of a file in testdata/rocketmq.
func vectors[T any](t testing.TB, name string) (cases []T) {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(testdata, "rocketmq", name))
	require.NoError(t, err)
	for line := range bytes.Lines(text) {
		var c T
		require.NoError(t, json.Unmarshal(line, &c))
		cases = append(cases, c)
	}
	require.NotEmpty(t, cases)
	return cases
}

type recordVector struct {
	Name, File string
	Position   int
	Bytes      []byte
	Decoded    javaRecord
}

// javaRecord is what RocketMQ's decoder made of a record.
type javaRecord struct {
	StoreSize, BodyLen, StoredBodyLen                       int
	BodyCRC                                                 uint32
	QueueID, Flag, StoredSysFlag, ReconsumeTimes            int32
	QueueOffset, CommitLogOffset, PreparedTransactionOffset int64
	BornTimestamp, StoreTimestamp                           int64
	BornHost, StoreHost                                     javaHost
	Topic, MsgID, ClientMsgID, BodySha256                   string
	Properties                                              map[string]string
}

type javaHost struct {
	IPHex string
	Port  uint16
}

func javaHostOf(host netip.AddrPort) javaHost {
	return javaHost{hex.EncodeToString(host.Addr().AsSlice()), host.Port()}
}

// javaRecordOf decodes a record, and puts each property back under RocketMQ's name.
func javaRecordOf(t *testing.T, raw mq.RawRecord) javaRecord {
	t.Helper()
	encoded, err := raw.AppendBinary(nil)
	require.NoError(t, err)
	r, err := raw.Decode()
	require.NoError(t, err)
	properties := map[string]string{
		"TAGS": r.Tag, "KEYS": strings.Join(r.Keys, " "), "SHARDING_KEY": r.OrderKey, "UNIQ_KEY": raw.Property("UNIQ_KEY"),
	}
	maps.Copy(properties, r.Properties)
	maps.Copy(properties, r.System)
	maps.DeleteFunc(properties, func(_, value string) bool { return value == "" })
	if len(properties) == 0 {
		properties = nil
	}
	sum := sha256.Sum256(r.Body)
	return javaRecord{
		StoreSize: len(encoded), BodyLen: len(r.Body), StoredBodyLen: len(raw.Body), BodyCRC: binary.BigEndian.Uint32(encoded[8:]),
		QueueID: r.QueueID, Flag: r.Flag, StoredSysFlag: r.SysFlag, ReconsumeTimes: r.ReconsumeTimes,
		QueueOffset: r.QueueOffset, CommitLogOffset: r.CommitLogOffset, PreparedTransactionOffset: r.PreparedTransactionOffset,
		BornTimestamp: r.BornTime.UnixMilli(), StoreTimestamp: r.StoreTime.UnixMilli(),
		BornHost: javaHostOf(r.BornHost), StoreHost: javaHostOf(r.StoreHost),
		Topic: r.Topic, MsgID: r.OffsetID(), ClientMsgID: r.ID, BodySha256: hex.EncodeToString(sum[:]), Properties: properties,
	}
}

func requireSameAsJava(t *testing.T, encoded []byte, want javaRecord) {
	t.Helper()
	var raw mq.RawRecord
	require.NoError(t, raw.UnmarshalBinary(encoded))
	require.Equal(t, want, javaRecordOf(t, raw))
	again, err := raw.AppendBinary(nil)
	require.NoError(t, err)
	require.Equal(t, encoded, again)
}

// commitLogRecords returns the records that a real broker wrote.
func commitLogRecords(t *testing.T, release string) []recordVector {
	t.Helper()
	cases := vectors[recordVector](t, filepath.Join(release, "expected.jsonl"))
	for i, c := range cases {
		file, err := os.ReadFile(filepath.Join(testdata, "rocketmq", release, "commitlog", c.File))
		require.NoError(t, err)
		cases[i].Bytes = file[c.Position:][:c.Decoded.StoreSize]
	}
	return cases
}

func TestRecordsDecodeAsInRocketMQAndEncodeToTheSameBytes(t *testing.T) {
	for _, c := range vectors[recordVector](t, "records.jsonl") {
		t.Run(c.Name, func(t *testing.T) { requireSameAsJava(t, c.Bytes, c.Decoded) })
	}
	for _, release := range []string{"4.5.2", "4.9.8"} {
		t.Run("commit log of "+release, func(t *testing.T) {
			for _, c := range commitLogRecords(t, release) {
				requireSameAsJava(t, c.Bytes, c.Decoded)
			}
		})
	}
}

// Java accepts several of these, among them a wrong magic, size and CRC.
func TestDamagedRecordsAreCorrupt(t *testing.T) {
	for _, c := range vectors[recordVector](t, "records_damaged.jsonl") {
		t.Run(c.Name, func(t *testing.T) {
			raw := mq.RawRecord{Topic: "before"}
			err := raw.UnmarshalBinary(c.Bytes)
			switch c.Name {
			case "unknown_sysflag_bit": // a later release may give it a meaning
				require.NoError(t, err)
				again, err := raw.AppendBinary(nil)
				require.NoError(t, err)
				require.Equal(t, c.Bytes, again)
			case "compressed_flag_on_plain_body":
				require.NoError(t, err)
				_, err = raw.Decode()
				require.ErrorIs(t, err, mq.ErrCorrupt)
			default:
				require.ErrorIs(t, err, mq.ErrCorrupt)
				require.Equal(t, mq.RawRecord{Topic: "before"}, raw)
			}
		})
	}
}

func TestARecordCutAnywhereIsCorruptEvenIfItsSizeAgrees(t *testing.T) {
	host := netip.MustParseAddrPort("[2001:db8::1]:10911")
	whole, err := mq.RawRecord{V2: true, BornHost: host, StoreHost: host, Body: []byte("body"), Topic: "t", Properties: "a\x01b"}.AppendBinary(nil)
	require.NoError(t, err)
	for size := 4; size < len(whole); size++ {
		cut := append(binary.BigEndian.AppendUint32(nil, uint32(size)), whole[4:size]...)
		require.ErrorIs(t, new(mq.RawRecord).UnmarshalBinary(cut), mq.ErrCorrupt, "at %d", size)
	}
}

func TestUnmarshalKeepsNoReferenceToItsInput(t *testing.T) {
	encoded, err := mq.RawRecord{Body: []byte("body"), Topic: "topic", Properties: "a\x01b\x02"}.AppendBinary(nil)
	require.NoError(t, err)
	var raw mq.RawRecord
	require.NoError(t, raw.UnmarshalBinary(encoded))
	clear(encoded)
	require.Equal(t, []string{"body", "topic", "b"}, []string{string(raw.Body), raw.Topic, raw.Property("a")})
}

func TestAppendBinaryRefusesWhatTheLayoutCannotHold(t *testing.T) {
	for want, raw := range map[string]mq.RawRecord{
		"topic is 128 bytes, the limit is 127":              {Topic: strings.Repeat("t", 128)},
		"topic is 32768 bytes, the limit is 32767":          {Topic: strings.Repeat("t", 32768), V2: true},
		"property block is 32768 bytes, the limit is 32767": {Properties: strings.Repeat("p", 32768)},
	} {
		dst, err := raw.AppendBinary([]byte("kept"))
		require.ErrorIs(t, err, mq.ErrTooLarge)
		require.ErrorContains(t, err, want)
		require.Equal(t, "kept", string(dst))
	}
}

func TestTheIPv6BitsFollowTheHosts(t *testing.T) {
	const bornV6, storeV6 = 0x10, 0x20
	raw := mq.RawRecord{SysFlag: bornV6, BornHost: netip.MustParseAddrPort("192.0.2.1:1"), StoreHost: netip.MustParseAddrPort("[::1]:2")}
	encoded, err := raw.AppendBinary([]byte("prefix"))
	require.NoError(t, err)
	var back mq.RawRecord
	require.NoError(t, back.UnmarshalBinary(bytes.TrimPrefix(encoded, []byte("prefix"))))
	require.EqualValues(t, storeV6, back.SysFlag)
	require.Equal(t, raw.BornHost, back.BornHost)
	require.Equal(t, raw.StoreHost, back.StoreHost)
}

func TestPropertyBlocksParseAsInRocketMQ(t *testing.T) {
	for _, c := range vectors[struct {
		Text   string
		Parsed map[string]string
	}](t, "properties.jsonl") {
		raw := mq.RawRecord{Properties: c.Text}
		r, err := raw.Decode()
		require.NoError(t, err)
		require.True(t, maps.Equal(c.Parsed, r.Properties), "%q gave %q", c.Text, r.Properties)
		require.Equal(t, c.Parsed["a"], raw.Property("a"), "%q", c.Text)
	}
}

func TestSetPropertyReplacesRemovesAndCannotForgeAnother(t *testing.T) {
	raw := mq.RawRecord{Properties: "a\x011\x02b\x012\x02a\x013"}
	raw.SetProperty("a", "4")
	require.Equal(t, "b\x012\x02a\x014\x02", raw.Properties)
	raw.SetProperty("b", "")
	require.Equal(t, "a\x014\x02", raw.Properties)
	raw.SetProperty("a", "x\x02DELAY\x013")
	require.Equal(t, "a\x01x DELAY 3\x02", raw.Properties)
}

func TestOffsetIDsAreRocketMQs(t *testing.T) {
	for _, c := range vectors[struct {
		Host   javaHost
		Offset int64
		MsgID  string
	}](t, "ids.jsonl") {
		ip, err := hex.DecodeString(c.Host.IPHex)
		require.NoError(t, err)
		addr, _ := netip.AddrFromSlice(ip)
		require.Equal(t, c.MsgID, mq.Record{StoreHost: netip.AddrPortFrom(addr, c.Host.Port), CommitLogOffset: c.Offset}.OffsetID())
	}
}

// Whatever decodes must encode to the same bytes.
// limitMinimizing keeps the fuzzer at work on new inputs. By default it spends up to a minute on
// shortening each input that reaches new code, by cutting out every range of its bytes in turn.
// Lengths and checksums let almost no cut succeed, so that would take nearly all of its time.
func limitMinimizing(f *testing.F) {
	const name = "test.fuzzminimizetime"
	given := false
	flag.Visit(func(set *flag.Flag) { given = given || set.Name == name })
	if !given {
		require.NoError(f, flag.Set(name, "100x"))
	}
}

func FuzzRawRecord(f *testing.F) {
	limitMinimizing(f)
	for _, name := range []string{"records.jsonl", "records_damaged.jsonl"} {
		for _, c := range vectors[recordVector](f, name) {
			if len(c.Bytes) < 4096 {
				f.Add(c.Bytes)
			}
		}
	}
	f.Fuzz(func(t *testing.T, encoded []byte) {
		var raw mq.RawRecord
		if err := raw.UnmarshalBinary(encoded); err != nil {
			require.ErrorIs(t, err, mq.ErrCorrupt)
			return
		}
		again, err := raw.AppendBinary(nil)
		require.NoError(t, err)
		require.Equal(t, encoded, again)
		requireDecodesOrRefuses(t, raw)
	})
}

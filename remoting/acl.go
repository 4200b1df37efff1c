package remoting

import (
	"crypto/hmac"
	"crypto/sha1"
	"encoding/base64"
	"errors"
	"maps"
	"slices"

	"github.com/mq/mq/internal/rocketmq/frame"
)

// nameServerCodes are the requests that need no signature. None changes anything.
var nameServerCodes = []int32{105, 106, 206, 216, 224}

// sometimesSigned are fields that some clients leave out of the signature.
// The first entry stands for the clients that sign them all.
var sometimesSigned = []string{"Signature", "SecurityToken", "_UNIQUE_KEY_QUERY"}

func authenticate(credentials map[string]string, cmd *frame.Command) error {
	if len(credentials) == 0 || slices.Contains(nameServerCodes, cmd.Code) {
		return nil
	}
	key := cmd.Fields["AccessKey"]
	if key == "" {
		return errors.New("the request is not signed: this server needs an access key and a secret key")
	}
	secret, known := credentials[key]
	for _, omitted := range sometimesSigned {
		if _, sent := cmd.Fields[omitted]; sent && hmac.Equal(signature(cmd, secret, omitted), []byte(cmd.Fields["Signature"])) && known {
			return nil
		}
	}
	return errors.New("the access key is unknown or the signature is wrong")
}

// signature covers the fields' values, in the order of their names, and then the body.
func signature(cmd *frame.Command, secret, omitted string) []byte {
	mac := hmac.New(sha1.New, []byte(secret))
	for _, name := range slices.Sorted(maps.Keys(cmd.Fields)) {
		if name != "Signature" && name != omitted {
			mac.Write([]byte(cmd.Fields[name]))
		}
	}
	mac.Write(cmd.Body)
	return base64.StdEncoding.AppendEncode(nil, mac.Sum(nil))
}

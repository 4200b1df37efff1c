package remoting

import (
	"bufio"
	"crypto/tls"
	"errors"
	"fmt"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/rocketmq/frame"
)

// tlsHandshake is the first byte from a TLS client. No frame is long enough to start with it.
const tlsHandshake = 0x16

var errHandshake = errors.New("the TLS handshake failed")

func (o Options) validateTLS() error {
	switch c := o.TLS; {
	case c == nil && o.RequireTLS:
		return fmt.Errorf("%w: RequireTLS needs TLS, with a certificate", mq.ErrInvalid)
	case c == nil:
	case len(c.Certificates) == 0 && c.GetCertificate == nil && c.GetConfigForClient == nil:
		return fmt.Errorf("%w: TLS has no certificate", mq.ErrInvalid)
	case !o.RequireTLS && (c.ClientAuth == tls.RequireAnyClientCert || c.ClientAuth == tls.RequireAndVerifyClientCert):
		return fmt.Errorf("%w: TLS requires a certificate of clients, which a plain client would get round; set RequireTLS", mq.ErrInvalid)
	}
	return nil
}

// negotiate starts TLS if the client does, and refuses a plain client if TLS is required.
func (s *stream) negotiate(opts *Options) error {
	if opts.TLS == nil {
		return nil
	}
	first, err := s.in.awaitByte()
	switch {
	case err != nil:
		return err
	case first == tlsHandshake:
		return s.startTLS(opts.TLS)
	case opts.RequireTLS:
		return s.refusePlain()
	}
	return nil
}

func (s *stream) startTLS(config *tls.Config) error {
	secure := tls.Server(pacedConn{s.socket, s.in.buffered, s.paced}, config)
	s.in.buffered, s.out = bufio.NewReaderSize(secure, readBuffer), secure
	err := secure.Handshake()
	if err != nil && s.in.open.Err() == nil {
		return fmt.Errorf("%w: %w", errHandshake, err)
	}
	return err
}

// refusePlain reads a plain client's first request, so that the refusal can be its response.
func (s *stream) refusePlain() error {
	defer s.in.release()
	request, _, err := s.in.next()
	if err != nil {
		return err
	}
	response := &frame.Command{
		Code: codeNoPermission, Language: language, Version: version, Flag: frame.Response, Binary: request.Binary, Opaque: request.Opaque,
	}
	return &foreignProtocol{"the client does not use TLS, and this server requires it", func(reason string) []byte {
		response.Remark = reason
		encoded, _ := response.Append(nil) // It is far below the limits of a frame.
		return encoded
	}}
}

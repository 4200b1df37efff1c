package main

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/mq/mq"
	"github.com/mq/mq/remoting"
	"github.com/spf13/cobra"
)

func serveCommand(a *app) *cobra.Command {
	var opts mq.Options
	var server remoting.Options
	var addr, credentials string
	var files tlsFiles
	var web httpService
	cmd := &cobra.Command{
		Use:   "serve FILE",
		Short: "Serve the store to RocketMQ clients, or over HTTP",
		Long: `Serve the store, creating it if need be, as a RocketMQ name server and broker on
one port, until a signal comes. Give the address to a client as its name server.
All commands but import, export and salvage work on the file meanwhile.

An address other than loopback needs --credentials or --insecure. With --tls-cert
and --tls-key, clients may use TLS on the same port; --require-tls makes them.

With --http it serves the page and the API instead, for mqhttp.Dial, scripts and
browsers, or both if --listen is given too. That needs a token, in --token-file
or MQCTL_TOKEN. With --tls-cert and --tls-key it takes only HTTPS, and an address
other than loopback needs those or --insecure.`,
		Example: `  mqctl serve dev.db
  mqctl serve dev.db --listen 0.0.0.0:9876 --credentials keys.txt
  mqctl serve dev.db --tls-cert server.pem --tls-key server.key --require-tls
  mqctl serve jobs.db --http :8443 --token-file token --tls-cert server.pem --tls-key server.key`,
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			if web.address == "" || cmd.Flags().Changed("listen") {
				return nil
			}
			addr = ""
			for _, name := range []string{"credentials", "advertise", "check-interval", "delay-levels"} {
				if cmd.Flags().Changed(name) {
					return fmt.Errorf("--%s is for RocketMQ's clients, which --http serves only with --listen", name)
				}
			}
			return nil
		},
		RunE: work(func(args []string) (err error) {
			if credentials != "" {
				server.Credentials, err = readCredentials(credentials)
				if err != nil {
					return err
				}
			}
			if files != (tlsFiles{}) || server.RequireTLS {
				server.TLS, err = files.load()
				if err != nil {
					return err
				}
				server.RequireTLS = server.RequireTLS || files.clientCA != ""
			}
			if web.address != "" {
				err = web.prepare(server.TLS, server.Insecure)
			} else if web.tokenFile != "" {
				err = errors.New("--token-file is for --http")
			}
			if err != nil {
				return err
			}
			if web.address != "" { // Workers expect a Broker's default, and kept keys would fill the store.
				opts.DedupWindow = cmp.Or(opts.DedupWindow, 10*time.Minute)
			}
			opts.Logger = slog.New(slog.NewTextHandler(a.err, nil))
			server.Logger = opts.Logger
			return a.useFile(args[0], access{opts: opts, create: true, share: true}, func(b *mq.Broker) (err error) {
				served := map[string]string{}
				if web.address != "" {
					url, stop, err := web.start(b, opts.MaxMessageSize, opts.Logger)
					if err != nil {
						return err
					}
					defer stop() //nolint:errcheck // It only closes connections.
					served["url"] = url
				}
				if web.address == "" || addr != "" {
					s, listenErr := remoting.Listen(b, addr, server)
					if listenErr != nil {
						return fmt.Errorf("%w (see --listen, --credentials and --insecure)", listenErr)
					}
					defer func() { err = errors.Join(err, s.Close()) }()
					served["address"] = s.Addr()
				}
				err = report(a, served, "serving %s on %s", args[0], strings.Join(slices.Sorted(maps.Values(served)), " and "))
				if err == nil {
					<-a.ctx.Done()
				}
				return err
			})
		}),
	}
	flags := cmd.Flags()
	flags.StringVar(&addr, "listen", "127.0.0.1:9876", "the `address`; port 0 picks a free one")
	flags.StringVar(&web.address, "http", "", "serve the page and the API at this `address`")
	flags.StringVar(&web.tokenFile, "token-file", "", "the `file` that has the token for --http (default $MQCTL_TOKEN)")
	flags.StringVar(&credentials, "credentials", "", "require signed requests, by the keys in this `file`: 'ACCESS SECRET' on each line")
	flags.BoolVar(&server.Insecure, "insecure", false, "let anyone who reaches --listen read, send and delete, and allow --http without TLS")
	flags.StringVar(&files.cert, "tls-cert", "", "serve TLS too, with the certificate chain in this PEM `file`")
	flags.StringVar(&files.key, "tls-key", "", "the PEM `file` of the certificate's private key")
	flags.StringVar(&files.clientCA, "tls-client-ca", "", "require TLS, and a client certificate signed by one in this PEM `file`")
	flags.BoolVar(&server.RequireTLS, "require-tls", false, "turn away clients that do not use TLS")
	parsedFlag(cmd, &server.Advertise, netip.ParseAddrPort, "advertise", "ip:port", "", "where clients find the broker, behind a port mapping")
	durationFlag(cmd, &server.CheckInterval, "check-interval", "30s", "between checks of an open transaction")
	parsedFlag(cmd, &server.DelayLevels, func(text string) ([]time.Duration, error) {
		more, err := parseDurations(text)
		return append(server.DelayLevels, more...), err
	}, "delay-levels", "delays", "", "the delays of levels 1, 2 and so on, such as 1s,2s,5s")
	durationFlag(cmd, &opts.DedupWindow, "dedup-window", "", "how long a dedup key makes a repeat a duplicate (default 10m with --http, or else forever)")
	flags.IntVar(&opts.Queues, "queues", 4, "of a topic created by first use")
	parsedFlag(cmd, &opts.Retention, parseRetention, "retention", "duration", "72h", "how long consumed messages stay")
	parsedFlag(cmd, &opts.MaxMessageSize, parseMessageSize, "max-size", "size", "4MiB", "the largest body")
	parsedFlag(cmd, &opts.MaxBytes, parseSize, "max-bytes", "size", "", "refuse sends once the file is this large")
	return cmd
}

// tlsFiles names the PEM files of a server's TLS.
type tlsFiles struct{ cert, key, clientCA string }

func (f tlsFiles) load() (*tls.Config, error) {
	if f.cert == "" || f.key == "" {
		return nil, fmt.Errorf("%w: TLS needs both --tls-cert and --tls-key", mq.ErrInvalid)
	}
	pair, err := tls.LoadX509KeyPair(f.cert, f.key)
	if err != nil {
		return nil, fmt.Errorf("--tls-cert %s and --tls-key %s: %w", f.cert, f.key, err)
	}
	config := &tls.Config{Certificates: []tls.Certificate{pair}}
	if f.clientCA == "" {
		return config, nil
	}
	authorities, err := os.ReadFile(f.clientCA)
	if err != nil {
		return nil, fmt.Errorf("--tls-client-ca: %w", err)
	}
	config.ClientAuth, config.ClientCAs = tls.RequireAndVerifyClientCert, x509.NewCertPool()
	if !config.ClientCAs.AppendCertsFromPEM(authorities) {
		return nil, fmt.Errorf("--tls-client-ca: %s has no certificate in PEM form", f.clientCA)
	}
	return config, nil
}

// readCredentials reads keys from a file: arguments are visible to other users.
func readCredentials(path string) (map[string]string, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	keys := map[string]string{}
	for l := range lines(f, 4096) {
		fields := strings.Fields(string(l.text))
		if len(fields) > 2 && strings.HasPrefix(fields[2], "#") {
			fields = fields[:2]
		}
		if l.err == nil && strings.HasPrefix(fields[0], "#") {
			continue
		} else if l.err != nil || len(fields) != 2 {
			return nil, fmt.Errorf("%s, line %d: expected UTF-8 text with an access key, a space and a secret key", path, l.number)
		}
		keys[fields[0]] = fields[1]
	}
	if len(keys) == 0 {
		return nil, fmt.Errorf("%s has no keys", path)
	}
	return keys, nil
}

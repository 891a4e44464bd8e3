package config

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/weir/weir/handler"
	"github.com/weir/weir/internal/base/brokerurl"
)

// handlerSettings say how to reach a subscription's handler, its canary and its health check.
type handlerSettings struct {
	url, canaryURL, healthURL string
	headers                   []string
	caFile, certFile, keyFile string
	onStatus                  []string

	command []string
	onExit  []string

	contentType string
}

// setCommand takes the command from after "--", which wins over a handler from any other source.
func (s *Subscription) setCommand(command []string) {
	if len(command) > 0 {
		s.handler.command = command
		s.flags.Lookup(commandFlag).Changed = true
	}
}

// checkHandlerFlags refuses flags that the chosen kind of handler would ignore.
func (s *Subscription) checkHandlerFlags() error {
	h := &s.handler
	isHTTP := h.url != ""
	isCommand := len(h.command) > 0
	anyHTTP := isHTTP || h.canaryURL != ""
	anyHTTPS := slices.ContainsFunc([]string{h.url, h.canaryURL, h.healthURL}, isHTTPS)
	hasTLSFile := h.caFile != "" || h.certFile != "" || h.keyFile != ""
	switch {
	case isHTTP == isCommand:
		return errors.New("give one handler: --http URL, a command after --, or routes in the config file")
	case s.Consumer.BatchSize > 0 && !isHTTP, len(h.headers) > 0 && !anyHTTP:
		return errors.New("--batch and --header need --http")
	case s.Consumer.BatchSize == 0 && (s.Consumer.BatchWait > 0 || s.Consumer.BatchBytes > 0 || s.Consumer.BatchPerKey > 1):
		return errors.New("--batch-wait, --batch-bytes and --batch-per-key need --batch")
	case len(h.onStatus) > 0 && !anyHTTP, len(h.onExit) > 0 && !isCommand:
		return errors.New("--on-status is for --http, and --on-exit for a command")
	case hasTLSFile && !anyHTTPS:
		return errors.New("--http-cacert, --http-cert and --http-key need a handler whose URL starts with https://")
	}
	return nil
}

// setHandlers gives s.Consumer its handler, and its canary if it has one.
func (s *Subscription) setHandlers(stdout, stderr io.Writer) error {
	if len(s.routes) > 0 {
		return s.setRoutedHandler(stdout, stderr)
	}
	if err := s.checkHandlerFlags(); err != nil {
		return err
	}
	if s.handler.canaryURL != "" {
		if err := s.setCanary(); err != nil {
			return fmt.Errorf("--canary-http: %w", err)
		}
	}
	if s.handler.url != "" {
		return s.setHTTPHandler()
	}
	return s.setCommandHandler(stdout, stderr)
}

func (s *Subscription) setCanary() error {
	h, err := s.newHTTPHandler(s.handler.canaryURL)
	if err != nil {
		return err
	}
	if s.Consumer.BatchSize > 0 {
		s.canary.BatchHandler = h.HandleBatch
	} else {
		s.canary.Handler = h.Handle
	}
	s.Consumer.Canary = &s.canary
	return nil
}

func (s *Subscription) setHTTPHandler() error {
	h, err := s.newHTTPHandler(s.handler.url)
	if err != nil {
		return err
	}
	if s.Consumer.BatchSize > 0 {
		s.Consumer.BatchHandler = h.HandleBatch
	} else {
		s.Consumer.Handler = h.Handle
	}
	s.Consumer.Load = h.Load
	s.CheckHandler = h.Check
	return nil
}

func (s *Subscription) setCommandHandler(stdout, stderr io.Writer) error {
	rules, err := parseRules("--on-exit", s.handler.onExit)
	if err != nil {
		return err
	}
	h, err := handler.NewCommand(handler.CommandConfig{
		Args: s.handler.command, ContentType: s.handler.contentType, Outcomes: rules, Logger: s.Consumer.Logger,
		// The wrapper hides the file, so the output passes through weir. A closed pipe then
		// ends weir, as it would any filter, rather than failing every message.
		Stdout: struct{ io.Writer }{stdout},
		Stderr: stderr,
	})
	if err != nil {
		return err
	}
	s.Consumer.Handler = h.Handle
	s.Consumer.Load = func() float64 { return -1 } // The load is unknown: weir's own CPU says nothing of a command's.
	s.CheckHandler = h.Check
	return nil
}

func (s *Subscription) setHealthCheck() (err error) {
	if s.handler.healthURL == "" {
		return nil
	}
	s.Consumer.Health, err = handler.NewHealthWith(s.httpConfig(s.handler.healthURL))
	if err != nil {
		return fmt.Errorf("--health: %w", err)
	}
	return nil
}

func (s *Subscription) newHTTPHandler(url string) (*handler.HTTP, error) {
	header, headerErr := parseHTTPHeaders(s.handler.headers)
	rules, rulesErr := parseRules("--on-status", s.handler.onStatus)
	if err := errors.Join(headerErr, rulesErr); err != nil {
		return nil, err
	}
	cfg := s.httpConfig(url)
	cfg.Header = header
	cfg.Outcomes = rules
	return handler.NewHTTP(cfg)
}

// httpConfig returns what is needed to reach a URL. Only an https URL gets the TLS files.
func (s *Subscription) httpConfig(url string) handler.HTTPConfig {
	cfg := handler.HTTPConfig{URL: url, ContentType: s.handler.contentType, Logger: s.Consumer.Logger}
	if isHTTPS(url) {
		cfg.CAFile = s.handler.caFile
		cfg.CertFile = s.handler.certFile
		cfg.KeyFile = s.handler.keyFile
	}
	return cfg
}

func isHTTPS(url string) bool { return brokerurl.Scheme(url) == "https" }

// parseHTTPHeaders reads lines of "NAME: VALUE". Its error never quotes them, because they may hold a secret.
func parseHTTPHeaders(lines []string) (http.Header, error) {
	header := http.Header{}
	for _, line := range lines {
		name, value, ok := strings.Cut(line, ":")
		if !ok {
			return nil, errors.New("--header takes 'NAME: VALUE', with a colon")
		}
		header.Add(strings.TrimSpace(name), strings.TrimSpace(value))
	}
	return header, nil
}

func parseRules(flag string, texts []string) (rules []handler.Rule, err error) {
	for _, text := range texts {
		rule, err := handler.ParseRule(text)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", flag, err)
		}
		rules = append(rules, rule)
	}
	return rules, nil
}

package config

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/weir/weir"
	"github.com/weir/weir/handler"
	"github.com/weir/weir/internal/base/brokerurl"
)

// handlerSettings say how to reach a subscription's handler, its canary and its health check.
type handlerSettings struct {
	url, canaryURL, healthURL string
	headers                   []string
	caFile, certFile, keyFile string
	onStatus                  []string

	command, canaryCommand []string
	onExit                 []string
	workers                workerSettings

	contentType string
}

func (h *handlerSettings) hasCanary() bool { return h.canaryURL != "" || len(h.canaryCommand) > 0 }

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
	hasWorkers := h.workers.count > 0
	anyExitCode := !hasWorkers && (isCommand || len(h.canaryCommand) > 0)
	anyHTTP := isHTTP || h.canaryURL != ""
	anyHTTPS := slices.ContainsFunc([]string{h.url, h.canaryURL, h.healthURL}, isHTTPS)
	hasTLSFile := h.caFile != "" || h.certFile != "" || h.keyFile != ""
	switch {
	case isHTTP == isCommand:
		return errors.New("give one handler: --http URL, a command after --, or routes in the config file")
	case hasWorkers && !isCommand:
		return errors.New("--workers needs a command after --, in place of --http")
	case h.canaryURL != "" && len(h.canaryCommand) > 0:
		return errors.New("give one canary: --canary-http or --canary-command")
	case s.Consumer.BatchSize > 0 && anyExitCode:
		return errors.New("batches need --http or --workers; a command without --workers takes one message, and no --batch")
	case len(h.headers) > 0 && !anyHTTP:
		return errors.New("--header needs --http")
	case s.Consumer.BatchSize == 0 && (s.Consumer.BatchWait > 0 || s.Consumer.BatchBytes > 0 || s.Consumer.BatchPerKey > 1):
		return errors.New("--batch-wait, --batch-bytes and --batch-per-key need --batch")
	case len(h.onStatus) > 0 && !anyHTTP, len(h.onExit) > 0 && !anyExitCode:
		return errors.New("--on-status is for --http, and --on-exit for a command without --workers")
	case hasTLSFile && !anyHTTPS:
		return errors.New("--http-cacert, --http-cert and --http-key need a handler whose URL starts with https://")
	}
	return h.workers.check()
}

// setHandlers gives s.Consumer its handler, and its canary if it has one.
func (s *Subscription) setHandlers(stdout, stderr io.Writer) error {
	if len(s.routes) > 0 {
		return s.setRoutedHandler(stdout, stderr)
	}
	if err := s.checkHandlerFlags(); err != nil {
		return err
	}
	h, err := s.openHandler(s.handler.url, s.handler.command, StableHandler, stdout, stderr)
	if err != nil {
		return err
	}
	s.Consumer.Handler, s.Consumer.BatchHandler = h.handle, h.handleBatch
	s.Consumer.Load = h.load
	s.CheckHandler = h.check
	if s.Consumer.Concurrency == 0 {
		s.Consumer.Concurrency = s.handler.workers.capacity()
	}
	return s.setCanary(stdout, stderr)
}

func (s *Subscription) setCanary(stdout, stderr io.Writer) error {
	if !s.handler.hasCanary() {
		return nil
	}
	flag, command := "--canary-http", s.handler.canaryCommand
	if len(command) > 0 {
		flag = "--canary-command"
	}
	if len(command) == 1 {
		command = strings.Fields(command[0])
	}
	h, err := s.openHandler(s.handler.canaryURL, command, CanaryHandler, stdout, stderr)
	if err != nil {
		return fmt.Errorf("%s: %w", flag, err)
	}
	s.canary.Handler, s.canary.BatchHandler = h.handle, h.handleBatch
	s.Consumer.Canary = &s.canary
	return nil
}

// An openedHandler is a handler of any kind. Of handle and handleBatch it has the one that the subscription needs.
type openedHandler struct {
	handle      weir.Handler
	handleBatch weir.BatchHandler
	load        func() float64
	check       func(context.Context) error
}

// A batchingHandler is a handler that can take batches as well as single messages.
type batchingHandler interface {
	Handle(context.Context, *weir.Message) error
	HandleBatch(context.Context, []*weir.Message) error
	Load() float64
	Check(context.Context) error
}

// openHandler returns the handler for a URL, or without one for a command. name is for the metrics of its workers.
func (s *Subscription) openHandler(url string, command []string, name string, stdout, stderr io.Writer) (openedHandler, error) {
	// The wrapper hides the file, so the output passes through weir. A closed pipe then
	// ends weir, as it would any filter, rather than failing every message.
	stdout = struct{ io.Writer }{stdout}

	var h batchingHandler
	var err error
	switch {
	case url != "":
		h, err = s.newHTTPHandler(url)
	case s.handler.workers.count > 0:
		h, err = s.addWorkers(command, name, stdout, stderr)
	default:
		return s.openCommand(command, stdout, stderr)
	}
	if err != nil {
		return openedHandler{}, err
	}
	if s.Consumer.BatchSize > 0 {
		return openedHandler{handleBatch: h.HandleBatch, load: h.Load, check: h.Check}, nil
	}
	return openedHandler{handle: h.Handle, load: h.Load, check: h.Check}, nil
}

func (s *Subscription) openCommand(command []string, stdout, stderr io.Writer) (openedHandler, error) {
	rules, err := parseRules("--on-exit", s.handler.onExit)
	if err != nil {
		return openedHandler{}, err
	}
	h, err := handler.NewCommand(handler.CommandConfig{
		Args: command, ContentType: s.handler.contentType, Outcomes: rules, Logger: s.Consumer.Logger, Stdout: stdout, Stderr: stderr,
	})
	if err != nil {
		return openedHandler{}, err
	}
	unknownLoad := func() float64 { return -1 } // weir's own CPU says nothing of a command's.
	return openedHandler{handle: h.Handle, load: unknownLoad, check: h.Check}, nil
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

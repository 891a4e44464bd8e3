package config

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"

	"github.com/spf13/pflag"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/expr"
	"github.com/weir/weir/internal/route"
)

// This file turns a subscription's filter and routes into its Consumer's filter and handler.

// parseFilter compiles the expression of --filter.
func parseFilter(text string) (func(*weir.Message) (bool, error), error) {
	e, err := expr.Compile(text)
	if err != nil {
		return nil, err
	}
	return e.Match, nil
}

// routeSettings are the keys of one route.
type routeSettings struct {
	origin  string // the file and line, for errors
	name    string
	when    *expr.Expr
	handler handlerSettings
}

// flagSet returns the keys of a route as flags, so that they are read as those of a subscription are.
func (r *routeSettings) flagSet() *pflag.FlagSet {
	flags := pflag.NewFlagSet("route", pflag.ContinueOnError)
	flags.SortFlags = false
	Define(flags, &r.name, parseRouteName, "name", "", "", "")
	Define(flags, &r.when, expr.Compile, whenKey, "", "", "")
	Define(flags, &r.handler.url, ParseText, httpFlag, "", "", "")
	AddCommandFlag(flags, &r.handler.command)
	flags.StringArrayVar(&r.handler.headers, "header", nil, "")
	flags.StringSliceVar(&r.handler.onStatus, "on-status", nil, "")
	flags.StringSliceVar(&r.handler.onExit, "on-exit", nil, "")
	r.handler.workers.addFlags(flags)
	return flags
}

func parseRouteName(text string) (string, error) {
	if text == "" || len(text) > maxNameLength || notInName.MatchString(text) {
		return "", fmt.Errorf("%.60q cannot name a route; use up to %d letters, digits, dots, underscores and dashes", text, maxNameLength)
	}
	return text, nil
}

// A routeList is the pflag.Value of the setting "routes", which only the config file can give.
type routeList []*routeSettings

func (l *routeList) String() string { return "" }
func (l *routeList) Type() string   { return routesKey }

func (l *routeList) Set(string) error {
	return errors.New("routes are a list in the config file, which -c or WEIR_CONFIG names")
}

// addRoutesFlag defines the setting "routes". The help hides it.
func addRoutesFlag(flags *pflag.FlagSet, routes *routeList) {
	flags.Var(routes, routesKey, "")
	flags.Lookup(routesKey).Hidden = true
}

// fill compiles the routes of the config file, and checks them against each other.
func (l *routeList) fill(entries []routeEntry) error {
	var errs []error
	for i, e := range entries {
		r := &routeSettings{origin: e.origin, name: strconv.Itoa(i + 1)}
		flags := r.flagSet()
		err := applyLayer(flags, e.settings)
		switch {
		case err != nil:
		case (r.handler.url == "") == (len(r.handler.command) == 0):
			err = fmt.Errorf("%s: give the route one handler: http or command", e.origin)
		case r.when == nil && i < len(entries)-1:
			err = fmt.Errorf("%s: a route with no \"when\" takes every message, so it must be the last", e.origin)
		case slices.ContainsFunc(*l, func(other *routeSettings) bool { return other.name == r.name }):
			err = fmt.Errorf("%s: the route %s is there twice", e.origin, r.name)
		}
		if err != nil && len(errs) < maxErrors {
			errs = append(errs, err)
		}
		*l = append(*l, r)
	}
	return errors.Join(errs...)
}

// Routes returns the subscription's routes without their handlers, or nil if it has none.
func (s *Subscription) Routes() *route.Table {
	if len(s.routes) == 0 {
		return nil
	}
	routes := make([]route.Route, len(s.routes))
	for i, r := range s.routes {
		routes[i] = route.Route{Name: r.name, When: r.when}
	}
	return s.newTable(routes)
}

func (s *Subscription) newTable(routes []route.Route) *route.Table {
	return route.NewTable(routes, cmp.Or(s.Consumer.Attempts, weir.DefaultAttempts))
}

// checkRouteFlags refuses the flags that do not work with routes, or that no route would use.
func (s *Subscription) checkRouteFlags() error {
	h := &s.handler
	anyRoute := func(is func(*routeSettings) bool) bool { return slices.ContainsFunc(s.routes, is) }
	anyHTTP := anyRoute(func(r *routeSettings) bool { return r.handler.url != "" })
	anyHTTPS := anyRoute(func(r *routeSettings) bool { return isHTTPS(r.handler.url) }) || isHTTPS(h.healthURL)
	anyCommand := anyRoute(func(r *routeSettings) bool { return len(r.handler.command) > 0 })
	switch {
	case h.url != "" || len(h.command) > 0:
		return errors.New("give routes or one handler, not both; a last route with no \"when\" takes the messages that no other matches")
	case s.Consumer.BatchSize > 0:
		return errors.New("--batch does not work with routes, since a batch goes to one handler; give each handler its own subscription, group and filter")
	case h.hasCanary():
		return errors.New("--canary-http does not work with routes, and neither does --canary-command, since a canary would get the messages of all of them")
	case h.workers != workerSettings{} && !anyCommand:
		return errors.New("--workers and the flags that go with it need a route with a command")
	case s.Consumer.RawBody && anyRoute(func(r *routeSettings) bool { return r.when != nil && r.when.UsesBody() }):
		return errors.New("--raw-body does not work with a route that reads the body, since routes see what the handler gets; route by key, topic or headers")
	case len(h.headers)+len(h.onStatus) > 0 && !anyHTTP, len(h.onExit) > 0 && !anyCommand:
		return errors.New("--header and --on-status need a route with http, and --on-exit one with a command")
	case h.caFile+h.certFile+h.keyFile != "" && !anyHTTPS:
		return errors.New("--http-cacert, --http-cert and --http-key need a route whose URL starts with https://")
	}
	return nil
}

// setRoutedHandler gives s.Consumer a handler that passes each message to that of its route.
func (s *Subscription) setRoutedHandler(stdout, stderr io.Writer) error {
	if err := s.checkRouteFlags(); err != nil {
		return err
	}
	var routes []route.Route
	var errs []error
	capacity := 0
	for _, r := range s.routes {
		// A route's handler is made as that of a subscription is.
		own := &Subscription{handler: r.handler.inheriting(&s.handler), Consumer: weir.Config{Logger: s.Consumer.Logger.With("route", r.name)}}
		if err := own.setHandlers(stdout, stderr); err != nil {
			errs = append(errs, fmt.Errorf("%s: route %s: %w", r.origin, r.name, err))
		}
		for _, pool := range own.Workers {
			s.Workers = append(s.Workers, WorkerPool{Name: r.name, Workers: pool.Workers})
		}
		capacity += own.handler.workers.capacity()
		routes = append(routes, route.Route{
			Name: r.name, When: r.when, Handle: own.Consumer.Handler, Check: own.CheckHandler, Load: own.Consumer.Load, Log: own.Consumer.Logger,
		})
	}
	if s.Consumer.Concurrency == 0 {
		// It is not lowered to the capacity, or a few messages that wait for one route's workers would hold up the other routes.
		s.Consumer.Concurrency = max(weir.DefaultConcurrency, capacity)
	}
	table := s.newTable(routes)
	s.Consumer.Handler = table.Handle
	s.Consumer.Load = table.Load
	s.CheckHandler = table.Check
	return errors.Join(errs...)
}

// inheriting returns a route's settings, completed with those of its subscription that apply to its kind of handler.
func (h handlerSettings) inheriting(from *handlerSettings) handlerSettings {
	inherit := func(own *[]string, shared []string) {
		if len(*own) == 0 {
			*own = shared
		}
	}
	h.contentType = from.contentType
	if h.url == "" {
		h.workers = h.workers.inheriting(from.workers)
		if h.workers.count == 0 {
			inherit(&h.onExit, from.onExit)
		}
		return h
	}
	inherit(&h.headers, from.headers)
	inherit(&h.onStatus, from.onStatus)
	if isHTTPS(h.url) {
		h.caFile = from.caFile
		h.certFile = from.certFile
		h.keyFile = from.keyFile
	}
	return h
}

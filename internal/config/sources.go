package config

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/weir/weir/internal/base/suggest"
)

// EnvPrefix begins the name of each variable that sets a flag.
const EnvPrefix = "WEIR_"

// Sources are the settings from beyond the command line.
type Sources struct {
	env     []setting
	file    []setting // the keys at the top of the config file
	entries []entry   // its subscriptions
}

// A setting is the value of a flag as a variable or a key of the config file gives it.
type setting struct {
	name   string
	origin string // the variable, or the file and line, for errors
	values []string
	routes []routeEntry // in place of values, for the key "routes"
}

// An entry is a subscription as the config file has it.
type entry struct {
	name     string
	settings []setting
}

// Load reads the variables in environ, and the config file that flags or WEIR_CONFIG name. known names the flags of all
// commands, since one file serves them all. warn is told of each variable that looks like a mistyped setting.
func Load(flags *pflag.FlagSet, known, environ []string, warn func(string)) (*Sources, error) {
	fileFlag := flags.Lookup(configFlag)
	if fileFlag == nil {
		return &Sources{}, nil
	}
	s := &Sources{env: readEnv(environ, known, warn)}

	path := fileFlag.Value.String()
	if fromEnv, ok := find(configFlag, s.env); ok && !fileFlag.Changed {
		path = fromEnv.values[0]
	}
	if path == "" {
		return s, nil
	}
	keys := slices.DeleteFunc(slices.Clone(known), func(name string) bool { return name == configFlag })
	var err error
	s.file, s.entries, err = readFile(path, keys)
	return s, err
}

// readEnv returns the settings among the variables. Each line of a variable is one value.
// An unknown name is no error, because other programs set WEIR_ variables too: Kubernetes does for a service named weir.
func readEnv(environ, known []string, warn func(string)) (settings []setting) {
	for _, pair := range slices.Sorted(slices.Values(environ)) {
		variable, value, _ := strings.Cut(pair, "=")
		value = strings.TrimSpace(value)
		name, ours := FlagOfVariable(variable)
		if !ours || value == "" {
			continue
		}
		if slices.Contains(known, name) {
			settings = append(settings, setting{name: name, origin: variable, values: strings.Split(value, "\n")})
		} else if meant := suggest.Closest(name, known); meant != "" {
			warn(fmt.Sprintf("ignoring %s; did you mean %s?", variable, variableOfFlag(meant)))
		}
	}
	return settings
}

// FlagOfVariable returns the name of the flag that a variable would set. It reports false for a variable without EnvPrefix.
func FlagOfVariable(variable string) (name string, ok bool) {
	name, ok = strings.CutPrefix(variable, EnvPrefix)
	return FlagName(name), ok
}

func variableOfFlag(name string) string {
	return EnvPrefix + strings.ToUpper(strings.ReplaceAll(name, "-", "_"))
}

// find returns the first setting of a name in the layers.
func find(name string, layers ...[]setting) (setting, bool) {
	for _, s := range slices.Concat(layers...) {
		if s.name == name {
			return s, true
		}
	}
	return setting{}, false
}

// itemsOf returns the values of the first setting of a name, split at commas as a list flag splits them. It is nil if there is none.
func itemsOf(name string, layers ...[]setting) []string {
	s, ok := find(name, layers...)
	if !ok {
		return nil
	}
	joined := strings.ReplaceAll(strings.Join(s.values, ","), ", ", ",")
	return strings.Split(joined, ",")
}

// Apply fills in the flags that the command line has left open, for a command that works on one group.
// If the config file has several subscriptions, the flags must tell which is meant. "weir run" uses Run.Apply instead.
func (s *Sources) Apply(flags *pflag.FlagSet) error {
	own, err := s.chooseOne(flags)
	if err != nil {
		return err
	}
	if command := flags.Lookup(commandFlag); command != nil && flags.NArg() > 0 {
		command.Changed = true // The program after "--" wins.
	}
	return s.apply(flags, own)
}

// apply sets each flag that is still unset from the strongest layer that has it. own is a subscription's keys.
func (s *Sources) apply(flags *pflag.FlagSet, own []setting) error {
	for _, layer := range [][]setting{own, s.env, s.file} {
		if err := applyLayer(flags, layer); err != nil {
			return err
		}
	}
	return nil
}

// handlerKeys are the settings that each give a subscription its handler.
var handlerKeys = []string{httpFlag, commandFlag, routesKey}

// applyLayer sets the flags that no stronger layer has set. It passes over the settings of other commands.
func applyLayer(flags *pflag.FlagSet, layer []setting) error {
	// Each kind of handler wins over all kinds from a weaker layer.
	hasHandler := slices.ContainsFunc(handlerKeys, flags.Changed)
	origins := map[string]string{}
	var errs []error
	for _, s := range layer {
		if first, twice := origins[s.name]; twice {
			errs = append(errs, fmt.Errorf("%s: already set by %s; keep one", s.origin, first))
			continue
		}
		origins[s.name] = s.origin

		f := flags.Lookup(s.name)
		isHandler := slices.Contains(handlerKeys, s.name)
		if f == nil || f.Changed || IsCommandLineOnly(f) || isHandler && hasHandler {
			continue
		}
		errs = append(errs, s.applyTo(f))
	}
	return errors.Join(errs...)
}

// applyTo sets a flag. It goes round the FlagSet, so that FlagSet.Visit still visits only the flags on the command line.
func (s setting) applyTo(f *pflag.Flag) error {
	if routes, ok := f.Value.(*routeList); ok && s.routes != nil {
		f.Changed = true
		return routes.fill(s.routes)
	}
	if _, isList := f.Value.(pflag.SliceValue); !isList && len(s.values) > 1 {
		return fmt.Errorf("%s: takes one value, not a list", s.origin)
	}
	var errs []error
	for _, value := range s.values {
		if f.Value.Type() == "bool" {
			value = normalizeBool(value)
		}
		if err := f.Value.Set(value); err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", s.origin, err))
		}
		f.Changed = true
	}
	return errors.Join(errs...)
}

// normalizeBool turns YAML's other words for true and false into those that pflag knows.
func normalizeBool(text string) string {
	text = strings.ToLower(text)
	switch text {
	case "yes", "on":
		return "true"
	case "no", "off":
		return "false"
	}
	return text
}

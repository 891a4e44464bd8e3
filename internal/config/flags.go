package config

import (
	"strings"

	"github.com/spf13/pflag"
)

// The flags that this package treats in a special way.
const (
	configFlag       = "config"
	subscriptionFlag = "subscription"
	commandFlag      = "command"
	httpFlag         = "http"
)

// Define adds the flag --name, which sets *into to what parse makes of its text. The help shows it as
//
//	--name placeholder   usage (default shownDefault)
//
// shownDefault is only for the help. Without the flag, *into is left alone, and whoever reads it supplies the default.
func Define[T any](flags *pflag.FlagSet, into *T, parse func(string) (T, error), name, placeholder, shownDefault, usage string) {
	flags.Var(&value[T]{into: into, parse: parse, placeholder: placeholder, text: shownDefault}, name, usage)
}

// DefineChoice is Define for a flag that takes one of a few words. The help shows the first as the default.
func DefineChoice[T ~string](flags *pflag.FlagSet, into *T, name, placeholder, usage string, choices ...T) {
	Define(flags, into, OneOf(choices...), name, placeholder, string(choices[0]), usage)
	var words []string
	for _, choice := range choices {
		words = append(words, string(choice))
	}
	annotate(flags, name, choicesAnnotation, words)
}

// Choices returns the words of a flag that DefineChoice made, and nil for any other flag.
func Choices(f *pflag.Flag) []string { return f.Annotations[choicesAnnotation] }

// A value is the pflag.Value behind Define.
type value[T any] struct {
	into        *T
	parse       func(string) (T, error)
	placeholder string
	text        string
}

func (v *value[T]) String() string { return v.text }
func (v *value[T]) Type() string   { return v.placeholder }

func (v *value[T]) Set(text string) (err error) {
	v.text = strings.TrimSpace(text)
	*v.into, err = v.parse(v.text)
	return err
}

// CommandLineOnly keeps flags from taking a value from the environment or the config file.
// A member's file may set "weight", for instance, and "weir set" must not send that to the whole group.
func CommandLineOnly(flags *pflag.FlagSet, names ...string) {
	for _, name := range names {
		annotate(flags, name, commandLineOnlyAnnotation, nil)
	}
}

// IsCommandLineOnly reports whether CommandLineOnly has been called for a flag.
func IsCommandLineOnly(f *pflag.Flag) bool {
	_, is := f.Annotations[commandLineOnlyAnnotation]
	return is
}

const (
	choicesAnnotation         = "choices"
	commandLineOnlyAnnotation = "command-line-only"
)

func annotate(flags *pflag.FlagSet, name, key string, values []string) {
	if err := flags.SetAnnotation(name, key, values); err != nil {
		panic(err) // The program names a flag that it has not defined.
	}
}

// AddConfigFlag defines --config. Only a command that has it reads variables and a config file.
func AddConfigFlag(flags *pflag.FlagSet) {
	flags.SortFlags = false
	flags.StringP(configFlag, "c", "", "a YAML `file` whose keys are the names of these flags")
}

// AddCommandFlag defines the setting "command", a program with its arguments, for the config file and the environment.
// The help hides it, because on a command line the program goes after "--".
func AddCommandFlag(flags *pflag.FlagSet, command *[]string) {
	flags.StringArrayVar(command, commandFlag, nil, "")
	flags.Lookup(commandFlag).Hidden = true
}

// TakesCommand reports whether AddCommandFlag has been called for flags.
func TakesCommand(flags *pflag.FlagSet) bool { return flags.Lookup(commandFlag) != nil }

// Tokens are the dashboard's tokens, as the user has chosen them.
type Tokens struct {
	Admin, ReadOnly string
}

// AddFlags defines --admin-token and --read-only-token.
func (t *Tokens) AddFlags(flags *pflag.FlagSet) {
	Define(flags, &t.Admin, ParseText, "admin-token", "secret", "", "the token that opens the dashboard (default a random one, which weir shows only on a terminal)")
	Define(flags, &t.ReadOnly, ParseText, "read-only-token", "secret", "", "a second token, for a wall screen, which shows no body, header or error of a message, and allows no action")
}

// aliases maps the other names of some flags to their own.
var aliases = map[string]string{"queue": "topic", "topics": "topic", "queues": "topic", "lease-name": "name", "lease-ttl": "ttl"}

// FlagName returns the name of the flag that a user means by name, such as drain-timeout for DRAIN_TIMEOUT, or topic for queue.
func FlagName(name string) string {
	name = strings.ToLower(strings.ReplaceAll(strings.TrimSpace(name), "_", "-"))
	if own, ok := aliases[name]; ok {
		return own
	}
	return name
}

// typedValues returns what the command line has given a flag.
func typedValues(f *pflag.Flag) []string {
	if list, ok := f.Value.(pflag.SliceValue); ok && len(list.GetSlice()) > 0 {
		return list.GetSlice()
	}
	return []string{f.Value.String()}
}

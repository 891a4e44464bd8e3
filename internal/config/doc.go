// Package config turns the flags of the weir command, its WEIR_ variables and its config file into a checked configuration.
//
// # Adding a flag
//
// A flag of "weir run" is one call of [Define] in runflags.go. That also makes it a variable and a key of the config
// file, for each subscription. If it sets a field of weir.Config, point it at that field, and weir.Config.Resolve
// supplies the default and the check. Otherwise give [Subscription] a field, and use it in [Subscription.Resolve].
//
// A flag of any other command is the same call, in that command's file in cmd/weir.
//
// # Which value wins
//
// From the strongest to the weakest: the command line, the keys of a subscription in the file, the environment,
// and the keys at the top of the file. [Load] reads the last three, and [Sources] applies them to a command's flags.
package config

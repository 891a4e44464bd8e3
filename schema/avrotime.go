package schema

import (
	"strings"
	"time"

	"github.com/tidwall/gjson"
)

// A timeUnit describes one of Avro's logical types for dates and times, each of which counts ticks.
type timeUnit struct {
	kind   avroKind // of the count
	tick   time.Duration
	layout string
}

const (
	day           = 24 * time.Hour
	secondsPerDay = int64(day / time.Second)
	dateAndTime   = "2006-01-02T15:04:05"

	// These are the years 1 to 9999, in seconds from 1970. RFC 3339 can write no later one.
	firstSecond = -62_135_596_800
	lastSecond  = 253_402_300_799
)

var timeUnits = map[string]timeUnit{
	"date":                   {avroInt, day, time.DateOnly},
	"time-millis":            {avroInt, time.Millisecond, time.TimeOnly + ".000"},
	"time-micros":            {avroLong, time.Microsecond, time.TimeOnly + ".000000"},
	"timestamp-millis":       {avroLong, time.Millisecond, dateAndTime + ".000Z07:00"},
	"timestamp-micros":       {avroLong, time.Microsecond, dateAndTime + ".000000Z07:00"},
	"timestamp-nanos":        {avroLong, time.Nanosecond, dateAndTime + ".000000000Z07:00"},
	"local-timestamp-millis": {avroLong, time.Millisecond, dateAndTime + ".000"},
	"local-timestamp-micros": {avroLong, time.Microsecond, dateAndTime + ".000000"},
	"local-timestamp-nanos":  {avroLong, time.Nanosecond, dateAndTime + ".000000000"},
}

func (u timeUnit) isTimeOfDay() bool { return strings.HasPrefix(u.layout, time.TimeOnly) }

// timeOf returns the time of a count, or false if the layout cannot show it.
func (u timeUnit) timeOf(ticks int64) (time.Time, bool) {
	var seconds, nanos int64
	if u.tick == day {
		seconds = ticks * secondsPerDay
	} else {
		perSecond := int64(time.Second / u.tick)
		seconds = ticks / perSecond
		nanos = ticks % perSecond * int64(u.tick)
	}
	t := time.Unix(seconds, nanos).UTC()
	if u.isTimeOfDay() {
		return t, ticks >= 0 && seconds < secondsPerDay
	}
	return t, t.Unix() >= firstSecond && t.Unix() <= lastSecond
}

func (u timeUnit) ticksOf(t time.Time) int64 {
	if u.tick == day {
		return t.Unix() / secondsPerDay
	}
	return t.Unix()*int64(time.Second/u.tick) + int64(t.Nanosecond())/int64(u.tick)
}

// time writes a count as text. One that is out of range stays a number, as with the largest long for "never".
func (w *writer) time(u timeUnit, ticks int64) {
	t, ok := u.timeOf(ticks)
	if !ok {
		w.integer(ticks)
		return
	}
	w.raw(`"`)
	w.out = t.AppendFormat(w.out, u.layout)
	w.raw(`"`)
}

// readTime reads a count, or a text with any number of decimals that needs no rounding.
func readTime(v gjson.Result, u timeUnit) (int64, error) {
	if v.Type == gjson.Number {
		return readInt(v, u.kind.bits())
	}
	t, err := time.Parse(anyDecimals.Replace(u.layout), v.Str)
	if u.isTimeOfDay() {
		t = t.AddDate(1970, 0, 0) // Parse gives it the year 0.
	}
	ticks := u.ticksOf(t)
	if back, _ := u.timeOf(ticks); err != nil || !back.Equal(t) {
		return 0, expected(`a time such as "` + time.Unix(0, 0).UTC().Format(u.layout) + `", and no finer`)
	}
	return ticks, nil
}

// anyDecimals takes the decimals out of a layout. time.Parse then accepts any number of them.
var anyDecimals = strings.NewReplacer(".000000000", "", ".000000", "", ".000", "")

package schema

import (
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	// These register the files of google/protobuf.
	_ "google.golang.org/protobuf/types/known/anypb"
	_ "google.golang.org/protobuf/types/known/apipb"
	_ "google.golang.org/protobuf/types/known/durationpb"
	_ "google.golang.org/protobuf/types/known/emptypb"
	_ "google.golang.org/protobuf/types/known/fieldmaskpb"
	_ "google.golang.org/protobuf/types/known/structpb"
	_ "google.golang.org/protobuf/types/known/timestamppb"
	_ "google.golang.org/protobuf/types/known/wrapperspb"
)

// isStandardImport reports whether a file is one whose types have JSON of their own, or another of Protobuf's.
// A registry's copy of such a file is not used.
func isStandardImport(name string) bool {
	return strings.HasPrefix(name, "google/protobuf/") || name == "confluent/type/decimal.proto"
}

// addWellKnown adds a file that serializers import without registering it. It does nothing for any other name.
func (files *protoFiles) addWellKnown(name string) error {
	if _, err := files.FindFileByPath(name); err == nil {
		return nil
	}
	if text, ok := commonTypes[name]; ok {
		_, err := files.add(source{name, `syntax = "proto3"; ` + text})
		return err
	}
	if file, err := protoregistry.GlobalFiles.FindFileByPath(name); err == nil && isStandardImport(name) {
		return files.RegisterFile(file)
	}
	return nil
}

const (
	googleType    = "package google.type; "
	confluentType = "package confluent.type; "
)

// commonTypes has the names and numbers of the other types that Confluent's clients take for granted. They are text, so
// that they cost nothing until a schema imports one.
var commonTypes = map[string]string{
	"confluent/type/decimal.proto":  confluentType + `message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }`,
	"confluent/types/decimal.proto": `import public "confluent/type/decimal.proto";`,
	"confluent/type/variant.proto":  confluentType + `message Variant { bytes metadata = 1; bytes value = 2; }`,

	"google/type/calendar_period.proto": googleType + `enum CalendarPeriod {
		CALENDAR_PERIOD_UNSPECIFIED = 0; DAY = 1; WEEK = 2; FORTNIGHT = 3; MONTH = 4; QUARTER = 5; HALF = 6; YEAR = 7; }`,
	"google/type/color.proto": googleType + `import "google/protobuf/wrappers.proto";
		message Color { float red = 1; float green = 2; float blue = 3; google.protobuf.FloatValue alpha = 4; }`,
	"google/type/date.proto": googleType + `message Date { int32 year = 1; int32 month = 2; int32 day = 3; }`,
	"google/type/datetime.proto": googleType + `import "google/protobuf/duration.proto";
		message DateTime {
			int32 year = 1; int32 month = 2; int32 day = 3; int32 hours = 4; int32 minutes = 5; int32 seconds = 6; int32 nanos = 7;
			oneof time_offset { google.protobuf.Duration utc_offset = 8; TimeZone time_zone = 9; } }
		message TimeZone { string id = 1; string version = 2; }`,
	"google/type/dayofweek.proto": googleType + `enum DayOfWeek {
		DAY_OF_WEEK_UNSPECIFIED = 0; MONDAY = 1; TUESDAY = 2; WEDNESDAY = 3; THURSDAY = 4; FRIDAY = 5; SATURDAY = 6; SUNDAY = 7; }`,
	"google/type/decimal.proto":  googleType + `message Decimal { string value = 1; }`,
	"google/type/expr.proto":     googleType + `message Expr { string expression = 1; string title = 2; string description = 3; string location = 4; }`,
	"google/type/fraction.proto": googleType + `message Fraction { int64 numerator = 1; int64 denominator = 2; }`,
	"google/type/interval.proto": googleType + `import "google/protobuf/timestamp.proto";
		message Interval { google.protobuf.Timestamp start_time = 1; google.protobuf.Timestamp end_time = 2; }`,
	"google/type/latlng.proto":         googleType + `message LatLng { double latitude = 1; double longitude = 2; }`,
	"google/type/localized_text.proto": googleType + `message LocalizedText { string text = 1; string language_code = 2; }`,
	"google/type/money.proto":          googleType + `message Money { string currency_code = 1; int64 units = 2; int32 nanos = 3; }`,
	"google/type/month.proto": googleType + `enum Month {
		MONTH_UNSPECIFIED = 0; JANUARY = 1; FEBRUARY = 2; MARCH = 3; APRIL = 4; MAY = 5; JUNE = 6;
		JULY = 7; AUGUST = 8; SEPTEMBER = 9; OCTOBER = 10; NOVEMBER = 11; DECEMBER = 12; }`,
	"google/type/phone_number.proto": googleType + `message PhoneNumber {
		message ShortCode { string region_code = 1; string number = 2; }
		oneof kind { string e164_number = 1; ShortCode short_code = 2; } string extension = 3; }`,
	"google/type/postal_address.proto": googleType + `message PostalAddress {
		int32 revision = 1; string region_code = 2; string language_code = 3; string postal_code = 4; string sorting_code = 5;
		string administrative_area = 6; string locality = 7; string sublocality = 8;
		repeated string address_lines = 9; repeated string recipients = 10; string organization = 11; }`,
	"google/type/quaternion.proto": googleType + `message Quaternion { double x = 1; double y = 2; double z = 3; double w = 4; }`,
	"google/type/timeofday.proto":  googleType + `message TimeOfDay { int32 hours = 1; int32 minutes = 2; int32 seconds = 3; int32 nanos = 4; }`,
}

// A protoShape is how a message type is written in JSON.
type protoShape int

const (
	shapeObject  protoShape = iota // its fields
	shapeWrapper                   // the value of its one field
	shapeText                      // Protobuf's own string for it, or its fields if it is out of that string's range
	shapeStruct                    // the JSON that it holds
	shapeDecimal
)

func shapeOf(message protoreflect.MessageDescriptor) protoShape {
	switch message.ParentFile().Path() {
	case "google/protobuf/wrappers.proto":
		return shapeWrapper
	case "google/protobuf/timestamp.proto", "google/protobuf/duration.proto", "google/protobuf/field_mask.proto":
		return shapeText
	case "google/protobuf/struct.proto":
		return shapeStruct
	case "confluent/type/decimal.proto":
		return shapeDecimal
	}
	return shapeObject
}

// The numbers of the fields of a wrapper, and of confluent.type.Decimal.
const (
	valueField     = 1
	precisionField = 2
	scaleField     = 3
)

//! The server's functions that are known to be steady, by their names in its source.
//!
//! To add one, read it in the oldest and the newest server. It must follow no
//! setting and no catalog, but for the collation that it is given.

use crate::pg::Function;
use pgrx::pg_sys;

/// Each of these, followed by `eq`, `ne`, `lt`, `le`, `gt` or `ge`, is a comparison.
const COMPARED: &str = "bit bool bpchar bytea cash_ char date_ enum_ float4 float48 float8 float84
    int2 int24 int28 int4 int42 int48 int8 int82 int84 interval_ macaddr_ macaddr8_ name network_
    numeric_ oid pg_lsn_ text text_ time_ timestamp_ timetz_ uuid_ xid8";
pub(super) const COMPARISONS: &str = "eq ne lt le gt ge";

/// Others that fail on no value.
const INFALLIBLE: &str = "bool_int4 int4_bool ftod i2tod i2tof i2toi4 i4tod i4tof i8tod i8tof int28
    int48 int2_numeric int4_numeric int8_numeric float4_numeric float8_numeric name_text text_name
    nameeqtext namenetext texteqname textnename md5_bytea md5_text sha224_bytea
    sha256_bytea sha384_bytea sha512_bytea";

/// Each of these, followed by one of the operations, is arithmetic.
const NUMBERS: &str =
    "int2 int24 int28 int4 int42 int48 int8 int82 int84 float4 float48 float8 float84 numeric_";
const OPERATIONS: &str = "pl mi mul div mod um abs and or xor not shl shr
    add sub uminus round trunc ceil floor sign";

/// Floats are read here but not written: `extra_float_digits` decides their text.
const CASTS: &str =
    "dtof dtoi2 dtoi4 dtoi8 ftoi2 ftoi4 ftoi8 i4toi2 int82 int84 dceil dfloor dround
    dtrunc numeric numeric_float4 numeric_float8 numeric_int2 numeric_int4 numeric_int8
    boolin boolout booltext bpchar bpcharin bpcharout char_text float4in float8in int2in int2out
    int4in int4out int8in int8out json_in json_out jsonb_in jsonb_out numeric_in numeric_out textin
    textout uuid_in uuid_out varchar varcharin varcharout";

const TEXT: &str = "lower upper casefold textcat textlen bpcharlen textoctetlen btrim btrim1 ltrim
    ltrim1 rtrim rtrim1 lpad rpad repeat text_left text_right text_reverse text_substr
    text_substr_no_len textpos replace_text split_part translate quote_literal textlike textnlike
    text_starts_with texticlike texticnlike textregexeq textregexne texticregexeq texticregexne
    byteacat byteaoctetlen bytea_substr bytea_substr_no_len binary_encode binary_decode";

const CONTAINERS: &str = "json_array_element json_array_element_text json_extract_path
    json_extract_path_text json_object_field json_object_field_text jsonb_array_element
    jsonb_array_element_text jsonb_array_length jsonb_extract_path jsonb_extract_path_text
    jsonb_object_field jsonb_object_field_text jsonb_typeof jsonb_contained jsonb_contains
    jsonb_exists jsonb_exists_all jsonb_exists_any jsonb_eq jsonb_ne jsonb_bool jsonb_float4
    jsonb_float8 jsonb_int2 jsonb_int4 jsonb_int8 jsonb_numeric
    array_cardinality array_length array_to_tsvector
    range_empty range_lower range_lower_inf range_upper range_upper_inf";

/// None of these looks up a time zone.
const TIMES: &str = "date_mi date_mii date_pli date_mi_interval date_pl_interval date_timestamp
    timestamp_date timestamp_time timestamp_mi timestamp_mi_interval timestamp_pl_interval
    timestamp_age timestamp_trunc timestamp_bin timestamptz_bin timestamp_scale timestamptz_scale
    timestamp_izone timestamptz_izone float8_timestamptz timestamp_part extract_date
    extract_timestamp extract_interval interval_part interval_pl interval_mi interval_um
    interval_mul mul_d_interval interval_div make_date make_interval";

/// Written in SQL, as one call of a function above.
const SHORTHANDS: [u32; 5] = [
    pg_sys::F_ROUND_NUMERIC,
    pg_sys::F_TRUNC_NUMERIC,
    pg_sys::F_LPAD_TEXT_INT4,
    pg_sys::F_RPAD_TEXT_INT4,
    pg_sys::F_DATE_PART_TEXT_DATE,
];

pub(super) fn lists(list: &str, name: &str) -> bool {
    list.split_ascii_whitespace().any(|listed| listed == name)
}

pub(super) fn joins(beginnings: &str, endings: &str, name: &str) -> bool {
    beginnings
        .split_ascii_whitespace()
        .filter_map(|beginning| name.strip_prefix(beginning))
        .any(|ending| lists(endings, ending))
}

/// Steady, and unable to fail.
pub fn is_simple(function: Function) -> bool {
    let name = function.symbol();
    joins(COMPARED, COMPARISONS, name) || lists(INFALLIBLE, name)
}

pub fn is_steady(function: Function) -> bool {
    let name = function.symbol();
    joins(NUMBERS, OPERATIONS, name)
        || [CASTS, TEXT, CONTAINERS, TIMES]
            .iter()
            .any(|list| lists(list, name))
        || SHORTHANDS.contains(&function.0.to_u32())
}

/// As steady as the comparison of its arrays' elements.
pub fn compares_elements(name: &str) -> bool {
    lists(
        "array_eq array_ne arraycontained arraycontains arrayoverlap",
        name,
    )
}

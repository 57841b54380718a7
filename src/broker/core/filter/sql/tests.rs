//! The interop suite holds random expressions against Apache's filter. These are the cases that the manual names.

use super::Selector;

const PROPERTIES: [(&str, &str); 5] = [("a", "2"), ("f", "1.5"), ("s", "it's"), ("b", "TRUE"), ("TAGS", "eu")];

fn matches(text: &str) -> bool {
    Selector::parse(text).unwrap().matches(PROPERTIES.into_iter())
}

#[test]
fn only_a_true_condition_passes() {
    for text in [
        "a = 2 and TAGS in ('us', 'eu')",
        "a between -1 AND 2L /* inclusive */ AND f > .1e1 -- more\n",
        "s = 'it''s' AND s CONTAINS '''' AND s NOT STARTSWITH 't' AND s ENDSWITH 's'",
        "missing > 1 OR a > f",
        "NOT (missing > 1 AND a = 3)",
        "missing IS NULL AND a IS NOT NULL AND missing = absent AND a <> missing",
        "b = TRUE AND f > 0.0",
    ] {
        assert!(matches(text), "{text}");
    }
    for text in [
        "missing > 1",
        "NOT (missing > 1)",
        "missing <> 1",
        "missing NOT IN ('x')",
        "missing NOT CONTAINS 'x'",
        "f > 1 OR TRUE",
        "a NOT BETWEEN 1 AND 3",
        "b",
    ] {
        assert!(!matches(text), "{text}");
    }
}

#[test]
fn a_refusal_names_the_fault_and_its_place() {
    let deep = format!("{}a", "(".repeat(30_000));
    let long = vec!["a IS NULL"; 300].join(" OR ");
    for (text, words) in [
        ("a != 1", "is written <>, before \"!= 1\""),
        ("a = \"x\"", "single quotes"),
        ("a > 'x'", "only numbers and properties"),
        ("a IN (1)", "a text in single quotes is missing"),
        ("a = NULL", "IS NULL"),
        ("a BETWEEN 2 AND 1", "reversed"),
        ("a = 9223372036854775808", "out of range"),
        ("", "missing, at the end"),
        (&deep, "64 levels"),
        (&long, "more than 256 comparisons"),
        (&" ".repeat(40_000), "more than 32768 bytes"),
    ] {
        let error = Selector::parse(text).err().unwrap();
        assert!(error.contains(words), "{text:.40}: {error}");
    }
}

#[test]
fn an_expression_that_cannot_do_what_it_says_has_a_warning() {
    let warning = |text| Selector::parse(text).unwrap().warning().map(str::to_owned);
    for text in ["s LIKE 'a%'", "a + 1 = 2", "NOT a = 2", "a = 1 AND b", "s CONTAINS ''"] {
        assert!(warning(text).unwrap().starts_with("can never match"), "{text}");
    }
    assert!(warning("a = 1 ADN b = 2").unwrap().contains("\"ADN b = 2\""));
    assert_eq!(warning("NOT (a = 2) OR b"), None);
}

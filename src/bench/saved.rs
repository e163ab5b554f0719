//! Saved runs: a line of JSON for each report, with its whole histograms.

use std::time::{Duration, UNIX_EPOCH};

use hdrhistogram::Histogram;
use hdrhistogram::serialization::V2DeflateSerializer;
use hdrhistogram::serialization::interval_log::{IntervalLogWriterBuilder, Tag};
use serde_json::{Value, json};

use super::Result;
use super::latencies::new_histogram;
use super::report::{BrokerCost, Report, Second, UNITS};

pub fn save(reports: &[Report]) -> String {
    let pairs = |histogram: &Histogram<u64>| -> Value {
        let buckets = histogram.iter_recorded();
        buckets.map(|bucket| json!([bucket.value_iterated_to(), bucket.count_at_value()])).collect()
    };
    let line = |report: &Report| {
        let mut json = report.to_json();
        json["latency_ns"] = report.latency.as_ref().map(pairs).into();
        json["confirm_latency_ns"] = report.confirm_latency.as_ref().map(pairs).into();
        format!("{json}\n")
    };
    reports.iter().map(line).collect()
}

/// Reads what [`save`] wrote.
pub fn load(text: &str) -> Result<Vec<Report>> {
    let mut reports = Vec::new();
    for json in serde_json::Deserializer::from_str(text.trim_start_matches('\u{feff}')).into_iter()
    {
        let number = reports.len() + 1;
        reports.push(read_report(&json?).map_err(|error| format!("result {number}: {error}"))?);
    }
    if reports.is_empty() { Err("it holds no results".into()) } else { Ok(reports) }
}

/// HdrHistogram's interval log, with an interval for each histogram. Values are nanoseconds.
pub fn histogram_log(reports: &[Report]) -> Result<String> {
    let (mut log, mut serializer) = (Vec::new(), V2DeflateSerializer::new());
    let first = reports.iter().map(|report| report.unix_time).min().unwrap_or(0);
    let base =
        UNIX_EPOCH.checked_add(Duration::from_secs(first)).ok_or("a date is out of range")?;
    let mut writer = IntervalLogWriterBuilder::new()
        .with_start_time(base)
        .with_base_time(base)
        .with_max_value_divisor(1e6)
        .begin_log_with(&mut log, &mut serializer)?;
    for report in reports {
        for (kind, histogram) in report.histograms() {
            let tag = format!("{}/{}/{kind}", report.broker, report.workload)
                .replace(|it: char| it == ',' || it.is_whitespace(), "_");
            let start = Duration::from_secs(report.unix_time - first);
            let length = Duration::try_from_secs_f64(report.seconds)?;
            writer.write_histogram(histogram, start, length, Tag::new(&tag))?;
        }
    }
    Ok(String::from_utf8(log)?)
}

fn read_report(json: &Value) -> Result<Report> {
    let text = |value: &Value| value.as_str().map(str::to_owned);
    let broker_cost = optional(json, "broker_cpu_seconds", Value::as_f64)?;
    let resident = optional(json, "broker_resident_bytes", pair)?;
    Ok(Report {
        workload: required(json, "workload", text)?,
        broker: required(json, "broker", text)?,
        broker_version: optional(json, "broker_version", text)?,
        unix_time: required(json, "unix_time", Value::as_u64)?,
        settings: required(json, "settings", |settings| {
            let entries = settings.as_object()?.iter();
            entries.map(|(name, value)| Some((name.clone(), text(value)?))).collect()
        })?,
        unit: required(json, "unit", |unit| UNITS.into_iter().find(|known| unit == known))?,
        count: required(json, "count", |count| count.as_u64().filter(|&count| count > 0))?,
        seconds: required(json, "seconds", |it| it.as_f64().filter(|&seconds| seconds > 0.0))?,
        latency: read_histogram(json, "latency_ns")?,
        confirm_latency: read_histogram(json, "confirm_latency_ns")?,
        each_second: required(json, "each_second", |all| list(all, read_second))?,
        generator_busy: required(json, "generator_busy", Value::as_f64)?,
        broker_cost: broker_cost.zip(resident).map(|(cpu_seconds, resident)| BrokerCost {
            cpu_seconds,
            resident_before: resident.0,
            resident_after: resident.1,
        }),
        warnings: required(json, "warnings", |all| list(all, text))?,
    })
}

fn read_second(json: &Value) -> Option<Second> {
    Some(Second {
        end: json["end"].as_f64()?,
        rate: json["rate"].as_f64()?,
        p50_us: json["p50_us"].as_f64(),
        p99_us: json["p99_us"].as_f64(),
        max_us: json["max_us"].as_f64(),
        confirm_max_us: json["confirm_max_us"].as_f64(),
    })
}

fn read_histogram(json: &Value, name: &str) -> Result<Option<Histogram<u64>>> {
    json.get(name).ok_or(format!("'{name}' is missing: the file must come from --save"))?;
    optional(json, name, |buckets| {
        let mut histogram = new_histogram().ok()?;
        for (value, count) in list(buckets, pair)? {
            histogram.len().checked_add(count)?;
            histogram.record_n(value, count).ok()?;
        }
        Some(histogram).filter(|histogram| !histogram.is_empty())
    })
}

fn required<T>(json: &Value, name: &str, read: impl Fn(&Value) -> Option<T>) -> Result<T> {
    Ok(read(&json[name]).ok_or(format!("'{name}' is missing or not valid"))?)
}

fn optional<T>(json: &Value, name: &str, read: impl Fn(&Value) -> Option<T>) -> Result<Option<T>> {
    (!json[name].is_null()).then(|| required(json, name, read)).transpose()
}

fn list<T>(json: &Value, read: impl Fn(&Value) -> Option<T>) -> Option<Vec<T>> {
    json.as_array()?.iter().map(read).collect()
}

fn pair(json: &Value) -> Option<(u64, u64)> {
    json[0].as_u64().zip(json[1].as_u64())
}

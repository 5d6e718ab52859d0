//! The CSV files. BenchP2P's columns come first.

use anyhow::Result;
use serde_json::Value;
use sumcast_units::format_size;

use super::Row;
use super::tables::bests;

const RESULTS_COLUMNS: &str = "backend,size_bytes,size,batch_size,message_bytes,message_size,gbps,gb_per_s,\
    latency_us,role,source,operation,memory,direction,window,latency_p99_us,latency_max_us,\
    bandwidth_spread_percent,latency_spread_percent,initiator_cpu_percent,target_cpu_percent,transfers,\
    latency_samples,verified,path,carrier,bus_gb_s,from_rank,to_rank,latency_size_bytes,program,run,\
    failed_check,wrong_elements";
const SUMMARY_COLUMNS: &str = "backend,best_bandwidth_gb_s,best_bandwidth_size,best_bandwidth_batch,\
    best_bandwidth_message_size,best_latency_us,best_latency_size,best_latency_batch,\
    best_latency_message_size,points,operation,memory,direction,source,run,wrong_points";

pub fn results(rows: &[Row]) -> Result<Vec<u8>> {
    let record = |row: &Row| {
        let mut fields = serde_json::to_value(row)?;
        fields["size"] = format_size(row.size_bytes).into();
        fields["message_bytes"] = row.message_bytes().into();
        fields["message_size"] = format_size(row.message_bytes()).into();
        fields["gb_per_s"] = row.gb_s.into();
        Ok(fields)
    };
    sheet(RESULTS_COLUMNS, rows.iter().map(record))
}

pub fn summary(rows: &[Row]) -> Result<Vec<u8>> {
    let records = bests(rows).into_iter().map(|best| {
        let mut fields = serde_json::to_value(best.bandwidth)?;
        fields["points"] = best.points.into();
        fields["wrong_points"] = best.wrong_points.into();
        fields["best_bandwidth_gb_s"] = best.bandwidth.gb_s.into();
        fields["best_latency_us"] = best.latency.and_then(|row| row.latency_us).into();
        let latency =
            best.latency.map(|row| (row.latency_size_bytes.unwrap_or(row.size_bytes), row));
        for (kind, at) in
            [("bandwidth", Some((best.bandwidth.size_bytes, best.bandwidth))), ("latency", latency)]
        {
            let Some((size, row)) = at else { continue };
            fields[format!("best_{kind}_size")] = format_size(size).into();
            fields[format!("best_{kind}_batch")] = row.batch_size.into();
            fields[format!("best_{kind}_message_size")] =
                format_size(size.saturating_mul(row.batch_size)).into();
        }
        Ok(fields)
    });
    sheet(SUMMARY_COLUMNS, records)
}

fn sheet(columns: &str, records: impl Iterator<Item = Result<Value>>) -> Result<Vec<u8>> {
    let mut sheet = csv::Writer::from_writer(Vec::new());
    sheet.write_record(columns.split(','))?;
    for record in records {
        let record = record?;
        sheet.write_record(columns.split(',').map(|column| cell(&record[column])))?;
    }
    Ok(sheet.into_inner()?)
}

fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        // A spreadsheet would run it as a formula.
        Value::String(text) if text.starts_with(['=', '+', '-', '@', '\t', '\r']) => {
            format!("'{text}")
        }
        Value::String(text) => text.clone(),
        Value::Number(number) if number.is_f64() => {
            format!("{:.6}", number.as_f64().unwrap_or_default())
        }
        other => other.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_field_but_the_raw_line_has_a_column() {
        let Value::Object(fields) = serde_json::to_value(Row::default()).unwrap() else { panic!() };
        let lacking =
            fields.keys().filter(|name| !RESULTS_COLUMNS.split(',').any(|it| it == *name));
        assert_eq!(lacking.collect::<Vec<_>>(), ["gb_s", "raw_line"]);
    }
}

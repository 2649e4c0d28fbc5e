//! `/invocations` and `/ping`, as MLflow and SageMaker have them.

use http::Method;

use crate::support::*;

/// Its one answer shows each column's place: 123 for the row 1, 2, 3.
const DIGITS: &str = "
    input x FP32[N,3]
    const places FP32 [100,10,1]
    y = MatMul(x, places)
    output y FP32[N]";

/// Returns its three columns.
const CUSTOMER: &str = "
    input id INT64[N,1]
    input city BYTES[N]
    input member BOOL[N]
    i = Identity(id)
    c = Identity(city)
    m = Identity(member)
    output i INT64[N,1]
    output c BYTES[N]
    output m BOOL[N]";

const ECHO: &str = "
    input text BYTES[N]
    same = Identity(text)
    output same BYTES[N]";

const CONFIG: &str = r#"
    models.named = { path = "digits.onnx", columns = ["a", "b", "c"] }
    models.bare.path = "digits.onnx"
    models.customer.path = "customer.onnx"
    models.echo.path = "echo.onnx"
"#;

const CSV: &str = "text/csv";
const JSON: &str = "application/json";

async fn start() -> Server {
    let folder = Folder::with_models(&[("digits", DIGITS), ("customer", CUSTOMER), ("echo", ECHO)]);
    folder.write("jitney.toml", CONFIG);
    folder.start("serve --config jitney.toml").await
}

async fn invoke(server: &Server, model: &str, content_type: &str, body: &str) -> Reply {
    let path = format!("/models/{model}/invocations");
    server.send(Method::POST, &path, &[("content-type", content_type)], body.to_owned()).await
}

#[tokio::test]
async fn columns_reach_their_places_in_any_form_and_order() {
    let server = start().await;
    let same_table = [
        (
            "named",
            JSON,
            r#"{"dataframe_records": [{"c": 3, "note": {"x": []}, "a": 1, "b": 2}, {"b": 5, "c": 6.0, "a": 4}]}"#,
        ),
        (
            "named",
            JSON,
            r#"{"dataframe_split": {"data": [[3, "n", 1, 2], [6, null, 4, 5]], "index": [7, 8], "columns": ["c", "note", "a", "b"]}}"#,
        ),
        (
            "named",
            JSON,
            r#"{"instances": [{"b": 2, "a": true, "c": 3}, {"a": 4, "b": 5, "c": 6}], "params": {}}"#,
        ),
        ("named", JSON, r#"{"inputs": {"c": [3, 6], "b": [2, 5], "note": 0, "a": [1, 4]}}"#),
        ("named", JSON, r#"{"inputs": {"x": [[1, 2, 3], [4, 5, 6]]}}"#),
        ("named", CSV, "c,a,b\n3,1,2\n6,4,5"),
        ("named", CSV, "\u{feff}\r\n\"c\",a,b\r\n\r\n3,1,2\r\n  \r\n6,4,5\r\n\r\n"),
        (
            "named",
            "Text/CSV; charset=UTF-8",
            ",C, A ,b,note\n0,+3,True,.2e1,\"x,\ny\"\n1, 06 ,4.,5,5\" pipe\n",
        ),
        ("named", CSV, "A,a,b,c\n9,1,2,3\n9,4,5,6\n"),
        ("bare", JSON, r#"{"inputs": [[1, 2, 3], [4, 5, 6]]}"#),
        ("bare", JSON, r#"{"instances": [{"x": [1, 2, 3]}, {"x": [4, 5, 6]}]}"#),
        ("bare", JSON, r#"{"dataframe_split": {"data": [[1, 2, 3], [4, 5, 6]]}}"#),
        ("bare", JSON, r#"{"dataframe_split": {"columns": [2, 0, 1], "data": [[3, 1, 2], [6, 4, 5]]}}"#),
        ("bare", CSV, "1,2,3\n4,5,6\n"),
        ("bare", "text/csv; header=present", "1,0,2\n2,1,3\n5,4,6\n"),
    ];
    for (model, content_type, body) in same_table {
        let reply = invoke(&server, model, content_type, body).await;
        assert_eq!(reply.text(), r#"{"predictions":[123.0,456.0]}"#, "{body}");
    }

    let record = r#"[{"i":[9007199254740993],"c":"007","m":true}]"#;
    let others = [
        ("customer", CSV, "member,city,id\n1,007,09007199254740993\n", record),
        (
            "customer",
            JSON,
            r#"{"dataframe_records": [{"member": true, "city": "007", "id": 9007199254740993}]}"#,
            record,
        ),
        (
            "customer",
            JSON,
            r#"{"inputs": {"member": [false], "city": [""], "id": [2.0]}}"#,
            r#"{"i":[[2]],"c":[""],"m":[false]}"#,
        ),
        ("named", CSV, "a,b,c\n1,,3\n1,NA,3\n", "[NaN,NaN]"),
        ("bare", "text/csv; header=absent", "0,1,2\n", "[12.0]"),
        ("echo", CSV, "text\r\na\r\n \r\n\" \"\r\n\"\n\"\r\n\"\"\r\nb", r#"["a"," ","\n","","b"]"#),
    ];
    for (model, content_type, body, expected) in others {
        let reply = invoke(&server, model, content_type, body).await;
        assert_eq!(reply.text(), format!(r#"{{"predictions":{expected}}}"#), "{body}");
    }
}

#[tokio::test]
async fn a_table_that_could_be_misread_is_refused_with_its_row_and_column() {
    let server = start().await;
    let cases = [
        ("bare", CSV, "a,b,c\n1,2,3\n", "name its columns in order with the `columns` setting"),
        ("bare", JSON, r#"{"dataframe_records": [{"a": 1, "b": 2, "c": 3}]}"#, "the `columns` setting"),
        ("bare", CSV, "0,1,2\n4,5,6\n", "could be a header or a row"),
        ("bare", CSV, "7,1,2,3\n", "the rows have 4 values with no column names, but the model takes 3"),
        ("named", CSV, "a,c,d\n1,2,3\n", "missing column `b`; the request has `a`, `c`, `d`"),
        ("named", CSV, "a,b,c,a\n1,2,3,4\n", "the column `a` is given more than once"),
        ("named", CSV, "a,b,c\r\n1,2,3\r\n\r\n4,x,6\r\n", "line 4: row 1, column `b`: `x` does not fit"),
        ("named", CSV, "a,b,c\n1,2,1e39\n", "row 0, column `c`: `1e39` does not fit the model's type FP32"),
        ("named", CSV, "a,b,c\n1,2,3,5\n", "line 2: row 0 has 4 values, but there are 3 columns"),
        ("named", CSV, "a,b,c\n1,2,3\n,,\n", "line 3: row 1 has only commas"),
        ("named", CSV, "a,b,c,note\n1,2,3,\"x\n4,5,6,y\n", "line 2: a quote is never closed"),
        ("named", CSV, "a;b;c\n1;2;3\n", "must have commas"),
        ("named", CSV, "a,b,c\n", "has no rows"),
        ("named", CSV, "", "the CSV is empty"),
        ("named", "text/csv; charset=latin1", "a,b,c\n1,2,3\n", "send UTF-8"),
        ("named", "text/plain", "a,b,c\n1,2,3\n", "`Content-Type: text/csv`"),
        (
            "named",
            JSON,
            r#"{"instances": [{"a": 1, "b": 2, "c": 3}, {"a": 1, "c": 3}]}"#,
            "row 1 is missing the column `b`",
        ),
        (
            "named",
            JSON,
            r#"{"instances": [{"a": 1, "b": "2", "c": 3}]}"#,
            "row 0, column `b`: expected a number",
        ),
        (
            "named",
            JSON,
            r#"{"inputs": {"a": [1, 4], "b": [2], "c": [3, 6]}}"#,
            "`b` must have one value in each of 2 rows",
        ),
        ("named", JSON, r#"{"inputs": [[1, 2, 3]], "params": {"cut": 0.5}}"#, "takes no `params.cut`"),
        ("named", JSON, r#"{"inputs": [[1, 2, 3]], "instances": [[1, 2, 3]]}"#, "exactly one of"),
        ("named", JSON, r#"{"dataframe_records": []}"#, "there are no rows"),
        (
            "customer",
            CSV,
            "id,city,member\n1.5,x,true\n",
            "row 0, column `id`: `1.5` does not fit the model's type INT64",
        ),
        ("customer", CSV, "id,city,member\n,x,true\n", "row 0, column `id`: it is empty"),
        (
            "customer",
            JSON,
            r#"{"dataframe_split": {"data": [[1, "x", true]]}}"#,
            "name them: `id`, `city`, `member`",
        ),
    ];
    for (model, content_type, body, expected) in cases {
        invoke(&server, model, content_type, body).await.assert_error(400, expected);
    }
    assert_eq!(server.get("/models/bare/ping").await.status, 200);
    invoke(&server, "bare/versions/7", CSV, "1,2,3").await.assert_error(404, "7");
    server.post("/invocations", "{}").await.assert_error(400, "/models/NAME/invocations");
    let target = [("x-amzn-sagemaker-target-model", "bare")];
    assert_eq!(
        server.send(Method::POST, "/invocations", &target, r#"{"inputs": [[1, 2, 3]]}"#).await.status,
        200
    );
}

#[tokio::test]
async fn a_lone_model_needs_no_name_and_its_columns_are_checked_at_load() {
    let folder = Folder::with_models(&[("digits", DIGITS)]);
    assert_contains(&folder.failure("serve digits.onnx --columns a,b").await, "`columns` has 2 names");
    assert_contains(&folder.failure("serve digits.onnx --columns a,b,a").await, "a list of different names");

    folder.write("keys", "secret");
    let server = folder.start("serve digits.onnx --columns a,b --columns c --api-keys-file keys").await;
    assert_eq!(server.get("/ping").await.status, 200);
    let headers = [("x-api-key", "secret"), ("content-type", CSV)];
    let reply = server.send(Method::POST, "/invocations", &headers, "c,b,a\n3,2,1\n").await;
    assert_eq!(reply.text(), r#"{"predictions":[123.0]}"#);
}

#[tokio::test]
async fn a_line_is_refused_before_its_cells_outgrow_the_memory_that_is_counted() {
    let folder = Folder::with_models(&[("digits", DIGITS)]);
    let server = folder.start("serve digits.onnx --max-request-size 1MiB").await;
    let long = format!("1,2,3\n{}", ",".repeat(100_000));
    invoke(&server, "digits", CSV, &long).await.assert_error(400, "line 2: it is longer than 65536 bytes");
    let many = format!("{}{}", "1,2,3\n".repeat(20), format!("1,2,{:9000}\n", 3).repeat(20));
    assert_eq!(invoke(&server, "digits", CSV, &many).await.json()["predictions"][39], 123.0);
}

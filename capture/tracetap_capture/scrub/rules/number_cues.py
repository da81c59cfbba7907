"""The words that tell what a number is, in nine languages. `Cues` explains the notation."""

import re

from tracetap_capture.scrub.words import Cues

OTHER = "other"  # Something impersonal. Next to a number, it outranks the personal cues farther off.
CALL = "call"  # A phone, by a word that has other meanings too, and so must stand closer.
WEAK_ACCOUNT = "weak account"  # A bank account, if the number follows at once.
HINT = "hint"  # A phone only if it is also written like one, and nothing impersonal is named.

NUMBER_CUES = Cues(
    {
        "phone": """phone*, telephon*, tel, telefon*, téléphone, tél, mobile*, mob, cell, cellphone*,
            cellular, landline, fax, hotline, helpline, whatsapp, wechat, viber, zelle, telegram, sms, msisdn,
            voicemail, callback number, caller id, contact number, contact no, my number, his number,
            her number, our number, your number, their number, new number, old number, home number,
            work number, office number, direct line, call me, call us, call him, call her, call them,
            call back, text me, text him, text her, ring me, reach me, reach us, reach him, reach her,
            reached at, reached on, reachable, contact me,
            电话, 電話, 手机, 手機, 座机, 固话, 传真, 热线, 联系方式, 联络, 致电, 来电, 回电, 拨打, 微信,
            短信, 分机,
            телефон*, тел, моб, мобильн*, сотов*, факс*, звон*, позвон*, перезвон*, дозвон*, созвон*,
            ватсап*, вотсап*, вайбер*, телеграм*, смс, мой номер, его номер, ее номер, новый номер,
            для связи,
            handy*, rufnummer, festnetz, erreichbar, meine nummer, durchwahl, teléfono, móvil, movil, celular,
            cel, llám*, llam*, mi número, portable, joignable, appel*, rappel*, mon numéro, telemóvel, fone,
            zap, whats, ligar, ligue, liga, meu número, 携帯, 連絡先, फोन, फ़ोन, मोबाइल, कॉल, मेरा नंबर,
            व्हाट्सएप, mera number""",
        CALL: """call, calling, called, dial*, ring, rang, contact*, reach you, reach them, answering,
            message, texts, get hold, be reached, texted, text to, desk, office, ph, this number,
            that number, the number is, txt, you text, get me on, reach, anruf*, ruf, erreich*, joindre,
            contato, संपर्क, m:, t:, p:, line is,
            联系, 号码, 打给, 打, 拨, 找我, 加我,
            набер*, набрать, связ*, свяж*, контакт*, по номеру, на номер, с номера""",
        HINT: """number, home, work, registered, direct, bookings, recipient,
            номер, номера, nummer, número, numero, numéro, नंबर""",
        "card": """card*, creditcard*, cc, ccn, pan, visa, mastercard, amex, american express, maestro,
            jcb, unionpay, diners, debit,
            卡, 银联,
            карт, карта, карты, карте, карту, картой, карточк*, кредитк*,
            kreditkarte*, karte, kartennummer, tarjeta, carte, cartão, カード, कार्ड""",
        "account": """account number, account no, account #, acct, a/c, bank account, checking, savings,
            routing, sort code, iban, acc, acct*, accountnumber, accountno, bankaccount, account is,
            bank details, bsb, ABA, transit, direct deposit, ifsc, beneficiary, pay into, wire to,
            银行账号, 银行账户, 收款账号, 收款账户, 公积金,
            счет, счета, счету, р/с,
            konto*, blz, bankleitzahl, cuenta, clabe, cbu, CCI, compte, RIB, conta, agência, agencia, pix,
            口座, 普通, 当座, खाता, खाते, अकाउंट, khata""",
        WEAK_ACCOUNT: "account, 账户, 账号",
        "passport": """passport*, pasport*,
            护照, 護照, 通行证,
            паспорт*, загран*, серия, серии,
            reisepass*, passnummer, pasaporte, passeport, passaporte, パスポート, 旅券, पासपोर्ट""",
        "id": """ssn, ss #, ss#, social security, my social, social is, itin, tin, tax id,
            taxpayer, tax number,
            national id, national insurance, nino, nhs, medicare, aadha*, id card, idcard, id number,
            id no, identity, identification, citizen*, resident id, personal id, personal number,
            driver's licen*, drivers licen*, driver licen*, driving licen*, inn, snils, sfz, cpf, dni,
            pesel, bvn, NIN, cnic, IRD, oib, cnp, egn, afm, amka, tckn, nik, ktp, mykad, cccd, hetu, CPR,
            ssnit, state id, alien number, file number, policy no, government id, afiliación, allocataire,
            krankenversicherten*, numéro étudiant, matrícula, matrikelnummer, inss, passport id,
            health card, health number, personnr, national number, आईडी, 会员号, 学号, 工号, ni number,
            ni no, SIN, TFN, EIN, UTR, nric, FIN, pps*, bsn, personnummer, codice fiscale,
            mrn, medical record, patient id, member id, member number, policy number, insurance id,
            insurance number, medicaid,
            licence number, license number, license no, licence no, DL, voter id, pan card, pan number,
            pan no,
            UAN, emirates id, hkid, green card, uscis, taxid, nationalid, tax file, student id, employee id,
            steuer id, steuerid*, steuernummer, steuernr, steuer nr, ausweis*, personalausweis*,
            versicherten*, versicherungsn*, sozialversicherung*,
            rentenversicherung*, krankenversicherung*, führerschein*, ahv, idnr, svnr,
            NIE, nif, curp, mi rfc, RUT, cuit, cuil, cédula, cedula, seguridad social, nss, documento,
            sécu, sécurité sociale, NIR, numéro fiscal, identité, cni, permis, carte vitale,
            RG, cnh, PIS, SUS, contribuinte, identidade, cidadão, utente, eleitor,
            マイナンバー, 個人番号, 免許, 保険証, 年金番号, 在留カード, आधार, पैन, पहचान, लाइसेंस,
            身份证, 身份證, 身分證, 身份号, 证件, 证号, 社保, 医保, 驾驶证, 驾照, 税号, 公民身份,
            инн, снилс*, налогоплательщик*, налогов*, индивидуальный номер, страховой номер,
            страхового свидетельства, страховое свидетельство, пенсионн*, лицевой счет, лицевого счета,
            полис, полиса, омс, огрнип, водительск*, удостовер*""",
        OTHER: """order*, invoice*, tracking, track, shipment, parcel, ticket, ref, reference,
            transaction id, txn, serial, id", id=, id:, part, number of, model, case, flight, sku,
            isbn, issn, ean, upc, gtin, barcode, doi, pmid, version, build, commit, bug, cve, issue, job,
            batch, pid, port, seed, nonce, hash, checksum, crc, mod, modulo, prime, factor*, multipl*,
            divide*, sum, product, sqrt, timestamp, time, ts, epoch, unix, date, created, updated,
            expires, cursor, offset, size, bytes, memory, length, count, total, amount, balance, price,
            cost, revenue, population, views, limit, max, min, line, row, error, code,
            订单, 单号, 流水, 编号, 序列号, 批次, 工单, 发票, 条码, 条形码, 货号, 版本, 时间戳, 金额,
            余额, 价格, 营收, 收入, 人口, 销量, 总计, 等于, 乘以, 代码, 显卡, 卡车, 打印, 打开, 打包,
            заказ*, накладн*, трек*, артикул*, отправлени*, посылк*, заявк*, обращени*, договор*,
            квитанц*, серийн*, штрих*, верси*, сумм*, баланс*, цена, стоимост*, выручк*, населени*,
            тираж*, бюджет*, огрн, кпп, бик,
            nota fiscal, bestell*, rechnung*, auftrag*, sendung*, kundennummer, artikel*, betrag, pedido,
            factura, fatura,
            seguimiento, rastreio, protocolo, referencia, importe, valor, commande, facture, colis, suivi,
            référence, montant, 注文, 伝票, 追跡, 請求, 型番, ऑर्डर, accounts, cells, RMA, PO, arn,
            meeting id, patent, applications, aws account, account id,
            confirmation, claim, lot, voucher, transaction, item, catalog*, filter, permit, receipt, quote,
            dimensions, sizes, departures, winning, reading, coordinates, users, sales, table, savings of,
            rose to, grew, increased, decreased, changed by, fell to, submissions,
            teilenummer, seriennummer, vorgang*, aktenzeichen, beträgt, serie, série, modelo, modèle,
            pieza, expediente, lote, folio, dossier, resultados, партия, партии, модель, счет №, 型号, 料号,
            品番, JANコード, バーコード, ロット, 製造番号, シリアル""",
    }
)

# How many digits a number of each kind can have.
DIGIT_COUNTS = {
    "phone": range(7, 18),
    CALL: range(7, 16),
    HINT: range(7, 13),
    "card": range(12, 20),
    "account": range(6, 27),
    WEAK_ACCOUNT: range(8, 20),
    "passport": range(7, 13),
    "id": range(7, 19),
}

# What makes a number a quantity, before and after it.
CURRENCY_SIGNS = ("$", "€", "£", "¥", "￥", "₽")
UNIT = re.compile(
    r"(?i) ?(?:[%€₽元万亿人个次件吨米台条股字倍]|美元|欧元|平方|公里|公斤|公顷|毫秒|秒|块"
    r"|руб|долл|евро|человек|жител|тонн|штук|байт|просмотр|километр|тыс"
    r"|(?:[kmg]i?b|[mnµ]s|km|kg|hz|usd|eur|rub|rmb|км|кг|млн|раза?|bytes|bits|seconds|times|tokens|rows|records"
    r"|entries|lines|files|words|views|mm|cm|euro|items|units|users|people|requests|steps|iterations|dollars|euros|points)\b)"
)
